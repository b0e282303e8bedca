"""A caller's files, handled alike by the engine and the client, and never parsed as a graph."""

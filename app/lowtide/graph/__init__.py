"""The three kinds of graph: their formats, shapes, liveness and hashes."""

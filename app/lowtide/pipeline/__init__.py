"""The stages that take a file to its result."""

"""The code that measures. Its modules load the engine, PyTorch or a peer."""

"""The code that measures. Each module but `records` loads the engine, PyTorch or a peer."""

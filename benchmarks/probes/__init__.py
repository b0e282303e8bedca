"""The code that measures. Each module but `records` loads the engine, a runtime or a peer."""

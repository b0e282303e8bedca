"""Who takes over whose bytes in a finished arena."""

"""A job that runs a model inside its arena."""

"""The search for a model that can't be run as it is."""

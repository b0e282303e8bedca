"""Running models, to check and to measure them."""

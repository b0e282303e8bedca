"""Measures `lowtide serve` on loopback, with real Postgres and Redis."""

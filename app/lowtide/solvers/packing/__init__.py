"""Giving buffers offsets in one arena."""

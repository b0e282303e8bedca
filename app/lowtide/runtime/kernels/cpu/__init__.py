"""Compiled float32 loops, for where numpy would make many passes or many small calls."""

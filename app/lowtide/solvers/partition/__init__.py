"""Cutting a chain of steps into stages of balanced memory."""

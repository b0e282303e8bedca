"""A result as people read it: its figures in words, and the page with its pictures."""

"""The rewrites, one a file or folder."""

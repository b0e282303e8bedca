"""The page that explains a result."""

"""The two caches: finished results by content, and a search's decisions by structure."""

"""Makes computation graphs fit in memory."""

"""Claim a job, run it in its own process, and reap lost ones."""

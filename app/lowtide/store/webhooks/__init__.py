"""Tells a URL that a job has ended, as the Standard Webhooks specification lays down."""

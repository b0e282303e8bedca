"""A client for lowtide's HTTP API."""

from lowtide.client.client import Client, ServiceError

__all__ = ["Client", "ServiceError"]

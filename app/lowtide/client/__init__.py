"""A client for lowtide's HTTP API.

with Client("http://127.0.0.1:8000") as client:
    job = client.optimize("model.onnx", "out", budget="50%", dims={"batch": 8})
"""

from lowtide.client.client import Client
from lowtide.client.errors import ServiceError
from lowtide.client.jobs import Job

__all__ = ["Client", "Job", "ServiceError"]

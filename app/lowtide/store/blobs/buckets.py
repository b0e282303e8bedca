"""Opens an S3 bucket from the standard AWS_* variables, with waits that suit a request."""

import os
from dataclasses import dataclass
from datetime import timedelta

from obstore.store import S3Store

from lowtide.store.errors import BadSetting

# With none of these sets complete, obstore would ask the instance-metadata address unbidden.
_CREDENTIAL_SETS = (
    ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
    ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
    ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",),
    ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
    ("AWS_METADATA_ENDPOINT",),
)
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")


@dataclass(frozen=True)
class Patience:
    """A request may last as long as its bytes flow, and fails after `silence_seconds`."""

    silence_seconds: float
    retries: int
    retry_seconds: float
    """From a request's first byte, so it must be longer than a request that is worth repeating."""
    first_pause_seconds: float


def open_bucket(url: str, patience: Patience) -> S3Store:
    _require_credentials()
    endpoints = [os.environ[name] for name in _ENDPOINT_VARIABLES if name in os.environ]
    if not all(endpoint.startswith(("http://", "https://")) for endpoint in endpoints):
        raise BadSetting(
            "The S3 endpoint is no URL. Write AWS_ENDPOINT_URL as in https://s3.example.com:9000, "
            "or unset it to use AWS."
        )
    return S3Store.from_url(
        url,
        client_options={
            "allow_http": any(endpoint.startswith("http://") for endpoint in endpoints),
            "connect_timeout": timedelta(seconds=3),
            "read_timeout": timedelta(seconds=patience.silence_seconds),
            "timeout": timedelta(days=1),
        },
        retry_config={
            "max_retries": patience.retries,
            "retry_timeout": timedelta(seconds=patience.retry_seconds),
            "backoff": {
                "init_backoff": timedelta(seconds=patience.first_pause_seconds),
                "max_backoff": timedelta(seconds=10 * patience.first_pause_seconds),
                "base": 2,
            },
        },
    )


def _require_credentials() -> None:
    unsigned = os.environ.get("AWS_SKIP_SIGNATURE", "").lower() == "true"
    if not (unsigned or any(all(map(os.environ.get, names)) for names in _CREDENTIAL_SETS)):
        raise BadSetting(
            "LOWTIDE_BLOB_URL names an S3 bucket, and there are no credentials for it. Set "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. To use an EC2 instance's role, set "
            "AWS_METADATA_ENDPOINT to its metadata service."
        )

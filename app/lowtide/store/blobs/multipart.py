"""Aborts the multipart uploads that a killed writer left in a bucket.

Their parts take room and appear in no listing. obstore has no call for them, so the two requests
are signed here, with Signature Version 4.
"""

import hashlib
import hmac
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property, reduce
from urllib.parse import quote, urlencode, urlsplit
from xml.etree import ElementTree

import httpx

from lowtide.store.blobs.buckets import endpoints

_NO_BODY = hashlib.sha256().hexdigest()
_TIMEOUT_SECONDS = 5.0


@dataclass(frozen=True)
class UnfinishedParts:
    bucket_url: str
    prefix: str
    region: str
    key_id: str
    secret: str = field(repr=False)
    token: str | None = field(repr=False)

    @classmethod
    def at(cls, place: str) -> "UnfinishedParts | None":
        """None unless it is a bucket that is reached with an access key."""
        get = os.environ.get
        key_id, secret = get("AWS_ACCESS_KEY_ID"), get("AWS_SECRET_ACCESS_KEY")
        if not (place.startswith("s3://") and key_id and secret):
            return None
        url, region = urlsplit(place), get("AWS_REGION") or get("AWS_DEFAULT_REGION") or "us-east-1"
        bucket_url = next(iter(endpoints()), f"https://s3.{region}.amazonaws.com").rstrip("/")
        if not (endpoints() and get("AWS_VIRTUAL_HOSTED_STYLE_REQUEST", "").lower() == "true"):
            bucket_url += f"/{url.netloc}"
        return cls(
            bucket_url, url.path.strip("/"), region, key_id, secret, get("AWS_SESSION_TOKEN")
        )

    def abort(self, key: str) -> None:
        """Abort those whose keys start with `key`. If the store refuses, they stay."""
        prefix = f"{self.prefix}/{key}".lstrip("/")
        listing = self._send("GET", "", {"prefix": prefix, "uploads": ""})
        if not listing.is_success:
            return
        for upload in ElementTree.fromstring(listing.content).iterfind("{*}Upload"):
            found = upload.findtext("{*}Key", "")
            if found.startswith(prefix):
                self._send("DELETE", f"/{found}", {"uploadId": upload.findtext("{*}UploadId", "")})

    @cached_property
    def _client(self) -> httpx.Client:
        """It keeps no connection, and so needs no closing."""
        limits = httpx.Limits(max_keepalive_connections=0)
        return httpx.Client(timeout=_TIMEOUT_SECONDS, limits=limits)

    def _send(self, method: str, path: str, query: Mapping[str, str]) -> httpx.Response:
        encoded = urlencode(sorted(query.items()), quote_via=quote)
        url = httpx.URL(f"{self.bucket_url}{quote(path)}?{encoded}")
        try:
            return self._client.request(method, url, headers=self._signed(method, url))
        except httpx.HTTPError as error:
            raise ConnectionError(str(error)) from error

    def _signed(self, method: str, url: httpx.URL) -> dict[str, str]:
        time = datetime.now(UTC).strftime("%Y%m%dT%H%M%SZ")
        headers = {
            "host": url.netloc.decode(),
            "x-amz-content-sha256": _NO_BODY,
            "x-amz-date": time,
        }
        if self.token:
            headers["x-amz-security-token"] = self.token
        names, scope = ";".join(headers), (time[:8], self.region, "s3", "aws4_request")
        lines = [f"{name}:{value}" for name, value in headers.items()]
        request = [method, *url.raw_path.decode().split("?"), *lines, "", names, _NO_BODY]
        digest = hashlib.sha256("\n".join(request).encode()).hexdigest()
        claim = "\n".join(["AWS4-HMAC-SHA256", time, "/".join(scope), digest])
        signature = reduce(_mac, (*scope, claim), f"AWS4{self.secret}".encode()).hex()
        return headers | {
            "authorization": f"AWS4-HMAC-SHA256 Credential={'/'.join((self.key_id, *scope))}, "
            f"SignedHeaders={names}, Signature={signature}"
        }


def _mac(key: bytes, text: str) -> bytes:
    return hmac.digest(key, text.encode(), "sha256")

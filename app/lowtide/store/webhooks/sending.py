"""One POST, to an address that the guard has passed.

httpcore alone follows no redirect and reads no proxy variable. The guard sits where it opens a
socket, so a name is resolved once, and TLS still checks the certificate against that name.
"""

import asyncio
import socket
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from ipaddress import ip_address
from ssl import SSLContext
from typing import Any

import httpcore
import httpx

from lowtide.store.webhooks.guard import Address, Guard

SEND_SECONDS = 15.0

_CONNECT_SECONDS = 5.0
_FAULTS = (OSError, httpcore.NetworkError, httpcore.ProtocolError, httpcore.TimeoutException)

Resolver = Callable[[str], Iterable[Address]]


class Unanswered(Exception):
    """The receiver gave no HTTP status."""


def system_resolver(host: str) -> list[Address]:
    return [
        ip_address(found[4][0]) for found in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    ]


class Sender(httpcore.AsyncNetworkBackend):
    def __init__(
        self,
        guard: Guard,
        resolve: Resolver = system_resolver,
        connector: httpcore.AsyncNetworkBackend | None = None,
        seconds: float = SEND_SECONDS,
    ) -> None:
        self._guard = guard
        self._resolve = resolve
        self._connector = connector or httpcore.AnyIOBackend()
        self._seconds = seconds

    def post(self, url: str, headers: Mapping[str, str], body: bytes) -> int:
        """The reply's status. Its body is never read. Raises NotPublic or Unanswered."""
        exchange = self._exchange(httpx.URL(url), headers, body)
        try:
            # Timeouts on single reads would let a receiver drip bytes for ever.
            return asyncio.run(asyncio.wait_for(exchange, self._seconds))
        except TimeoutError:
            raise Unanswered(f"The receiver did not answer within {self._seconds:g} s.") from None
        except httpcore.ProtocolError:
            raise Unanswered("The receiver did not answer in HTTP.") from None
        except _FAULTS as error:
            reason = str(error).rstrip(".") or type(error).__name__
            raise Unanswered(f"The receiver can't be reached: {reason}.") from None

    async def connect_tcp(
        self, host: str, port: int, *_: Any, **__: Any
    ) -> httpcore.AsyncNetworkStream:
        *others, last = self._guard.permitted(host, self._resolve(host))
        for address in others:
            with suppress(*_FAULTS):
                return await self._connector.connect_tcp(str(address), port, _CONNECT_SECONDS)
        return await self._connector.connect_tcp(str(last), port)

    @cached_property
    def _tls(self) -> SSLContext:
        """It trusts SSL_CERT_FILE, if that is set."""
        return httpx.create_ssl_context()

    async def _exchange(self, url: httpx.URL, headers: Mapping[str, str], body: bytes) -> int:
        target = httpcore.URL(
            scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path
        )
        fields = [("host", url.netloc.decode()), *headers.items()]
        tls = self._tls if url.scheme == "https" else None
        async with (
            httpcore.AsyncConnectionPool(tls, network_backend=self) as pool,
            pool.stream("POST", target, headers=[*fields], content=body) as reply,
        ):
            return reply.status

"""How the API stops: it takes no new requests, and lets those in hand finish."""

import asyncio
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

_CHECK_SECONDS = 0.05
_LAST_REPLIES_SECONDS = 2.0


class DrainingServer(uvicorn.Server):
    """Shuts down when `stop` is set. Soon after `due` is set, it drops what is still open."""

    def __init__(self, config: uvicorn.Config, stop: threading.Event, due: threading.Event) -> None:
        super().__init__(config)
        self._stop, self._due = stop, due

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """They belong to whoever set up the two events."""
        yield

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self._stop.is_set()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        graceful = asyncio.create_task(super().shutdown(sockets))
        while not (graceful.done() or self._due.is_set()):
            await asyncio.wait([graceful], timeout=_CHECK_SECONDS)
        await asyncio.wait([graceful], timeout=_LAST_REPLIES_SECONDS)
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await asyncio.wait([graceful], timeout=_LAST_REPLIES_SECONDS)

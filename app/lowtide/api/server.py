"""Serves the application with uvicorn."""

import errno
import socket
import threading

import uvicorn

from lowtide.api.app import create_app
from lowtide.api.loopback import is_loopback
from lowtide.store.backends import Backends
from lowtide.store.errors import BadSetting
from lowtide.store.keys import Keys

_GRACE_SECONDS = 10


def listen(host: str, port: int, *, guarded: bool = False) -> socket.socket:
    """Only a service that is `guarded` by keys may listen beyond loopback."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        place = socket.getaddrinfo(host or None, port, family, flags=socket.AI_PASSIVE)[0][4]
        if not (guarded or is_loopback(str(place[0]))):
            raise BadSetting(
                f"With no API keys, the service listens only on loopback, not on {place[0]}. "
                "Run `lowtide keys create TENANT` first, or add --first-key, or leave --host out."
            )
        bound = socket.create_server(place, family=family)
    except (OSError, TypeError, UnicodeError) as error:
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            raise BadSetting(
                f"Port {port} is already in use on {host}. "
                "Stop what is listening there, or choose another with --port."
            ) from None
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise BadSetting(
            f"Can't listen on {host}, port {port}: {reason}. Check --host and --port."
        ) from None
    # asyncio turns off Nagle's delay only on sockets that name their protocol.
    return socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, bound.detach())


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run_server(backends: Backends, listener: socket.socket, stop: threading.Event) -> None:
    """Serve until SIGINT or SIGTERM."""
    config = uvicorn.Config(
        create_app(backends, stop, guarded=Keys(backends.database).ever_made()),
        ws="none",
        access_log=False,
        log_config=None,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    _Server(config, stop).run([listener])


class _Server(uvicorn.Server):
    """Shares one stop flag with the application and with whoever started it."""

    def __init__(self, config: uvicorn.Config, stop: threading.Event) -> None:
        super().__init__(config)
        self._stop = stop

    async def on_tick(self, counter: int) -> bool:
        if await super().on_tick(counter):
            self._stop.set()
        return self._stop.is_set()

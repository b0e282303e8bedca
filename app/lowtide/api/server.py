"""Serves the application with uvicorn."""

import errno
import logging
import socket
import threading
from ipaddress import ip_address

import uvicorn

from lowtide.api.app import create_app
from lowtide.store.backends import Backends
from lowtide.store.errors import BadSetting

_GRACE_SECONDS = 10

log = logging.getLogger(__name__)


def listen(host: str, port: int) -> socket.socket:
    """Binding comes first, so that a port in use is reported before anything else has started."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        bound = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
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
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, bound.detach())
    if not ip_address(listener.getsockname()[0]).is_loopback:
        log.warning(
            "The API asks for no key: anyone who can reach %s can use it", address(listener)
        )
    return listener


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run_server(backends: Backends, listener: socket.socket, stop: threading.Event) -> None:
    """Serve until SIGINT or SIGTERM."""
    config = uvicorn.Config(
        create_app(backends, stop), log_config=None, timeout_graceful_shutdown=_GRACE_SECONDS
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

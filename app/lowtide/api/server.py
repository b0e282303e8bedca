"""Serves the application with uvicorn."""

import errno
import resource
import socket
import threading
from contextlib import suppress

import uvicorn

from lowtide.api.app import create_app
from lowtide.api.draining import DrainingServer
from lowtide.api.loopback import is_loopback
from lowtide.store.backends import Backends
from lowtide.store.errors import BadSetting
from lowtide.store.keys import Keys

_OPEN_FILES = (10_240, 65_536)
"""Limits to ask for. macOS may refuse more than the first, whatever its hard limit says."""


def listen(host: str, port: int, *, guarded: bool = False) -> socket.socket:
    """Only a service that is `guarded` by keys may listen beyond loopback."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        place = socket.getaddrinfo(host or None, port, family, flags=socket.AI_PASSIVE)[0][4]
        if not (guarded or is_loopback(str(place[0]))):
            raise BadSetting(
                f"With no API keys, the service listens only on loopback, not on {place[0]}. "
                "Run `lowtide keys create TENANT` first, add --require-keys, or leave --host out."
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


def run_server(
    backends: Backends,
    listener: socket.socket,
    stop: threading.Event,
    *,
    idle: threading.Event | None = None,
    due: threading.Event | None = None,
    guarded: bool = False,
) -> None:
    """Serve until `stop`. Replies then wait for jobs until `idle`, and others run until `due`."""
    _allow_more_open_files()
    config = uvicorn.Config(
        create_app(backends, idle or stop, guarded=guarded or Keys(backends.database).ever_made()),
        ws="none",
        access_log=False,
        log_config=None,
    )
    DrainingServer(config, stop, due or stop).run([listener])


def _allow_more_open_files() -> None:
    """Each waiting request holds one, and the soft limit is often 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _OPEN_FILES:
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft != resource.RLIM_INFINITY and soft < allowed:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))

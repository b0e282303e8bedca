"""Guards a service that has no keys from the web pages open in its user's browser."""

import re
from ipaddress import ip_address

from starlette.datastructures import Headers

from lowtide.store.errors import Forbidden

_HOST = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9.]+))(?::[0-9]{1,5})?")
_READS = frozenset({"GET", "HEAD", "OPTIONS"})
_FIX = "To lift this, make a key: lowtide keys create TENANT"


def is_loopback(address: str) -> bool:
    try:
        return ip_address(address).is_loopback
    except ValueError:
        return False


def is_local_host(headers: Headers) -> bool:
    """Any port will do, since a tunnel changes it. Only a client that is no browser sends none."""
    host = _HOST.fullmatch(headers.get("host", "localhost").lower())
    return host is not None and (
        host["name"] == "localhost" or is_loopback(host["v6"] or host["name"])
    )


def check_host(headers: Headers) -> None:
    """A page can point its own name at 127.0.0.1, but can't change the Host that is sent."""
    if not is_local_host(headers):
        raise Forbidden(
            f"The Host {headers['host'][:80]!r} is not this machine's loopback. With no API keys, "
            f"the service answers only to localhost, 127.0.0.1 and [::1]. {_FIX}"
        )


def check_origin(method: str, headers: Headers) -> None:
    """A page can post a form anywhere, though it can't read the reply."""
    if method in _READS:
        return
    own = f"http://{headers.get('host', '')}".lower()
    site = headers.get("sec-fetch-site", "none")
    if site not in ("none", "same-origin") or headers.get("origin", own).lower() != own:
        raise Forbidden(
            "The request comes from a web page of another origin. With no API keys, the service "
            f"takes no such writes. {_FIX}"
        )

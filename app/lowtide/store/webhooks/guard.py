"""Where a webhook may go: to global addresses, and to whatever else the operator lists."""

import socket
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address, ip_network

import httpx

from lowtide.contract.errors import BadInput

Address = IPv4Address | IPv6Address

_NAT64 = IPv6Network("64:ff9b::/96")
_LOOPBACK = IPv4Address("127.0.0.1"), IPv6Address("::1")
_MOST_LABEL_BYTES = 63


class NotPublic(BadInput):
    """A webhook's host is not on the public internet, and the operator has not listed it."""

    @classmethod
    def host(cls, name: str) -> "NotPublic":
        return cls(
            f"The webhook's host {name} has no public address. Give a public URL, or have the "
            "service's operator list it in LOWTIDE_WEBHOOK_ALLOW."
        )


class Guard:
    def __init__(self, listed: str) -> None:
        """`listed` holds addresses, networks and host names, between commas."""
        self._networks, self._names = [], set()
        for entry in listed.replace(",", " ").split():
            try:
                self._networks.append(ip_network(entry, strict=False))
            except ValueError:
                self._names.add(_canonical(entry))

    def check_url(self, text: str) -> None:
        """Refuse what no answer from DNS could make acceptable."""
        host = _host(text)
        if addresses := _fixed_addresses(host):
            self.permitted(host, addresses)

    def permitted(self, host: str, addresses: Iterable[Address]) -> list[Address]:
        """Those of a host's addresses that may be connected to. There is at least one."""
        named = _canonical(host) in self._names
        plain = map(_unmapped, addresses)
        if found := [a for a in plain if named or _is_public(a) or self._is_listed(a)]:
            return found
        raise NotPublic.host(host)

    def _is_listed(self, address: Address) -> bool:
        return any(address in network for network in self._networks)


def _host(text: str) -> str:
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(text)
        host = url.raw_host.decode("ascii")
        if url.userinfo:
            raise BadInput(
                "The webhook's URL holds a user name or password. Leave them out, and have the "
                "receiver check the signature."
            )
        named = all(0 < len(label) <= _MOST_LABEL_BYTES for label in _canonical(host).split("."))
        has_port = url.port is None or 0 < url.port < 1 << 16
        if url.scheme in ("http", "https") and named and has_port and "%" not in host:
            return host
    raise BadInput(f"The webhook {text[:80]!r} is no URL. Write it as https://host/path.")


def _fixed_addresses(host: str) -> tuple[Address, ...]:
    name = _canonical(host)
    if name.rpartition(".")[2] == "localhost":
        return _LOOPBACK
    with suppress(ValueError):
        return (ip_address(name),)
    with suppress(OSError):  # The resolver also takes 127.1, 0x7f000001 and 2130706433.
        return (IPv4Address(socket.inet_aton(name)),)
    return ()


def _canonical(name: str) -> str:
    return name.lower().removesuffix(".")


def _unmapped(address: Address) -> Address:
    return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address


def _is_public(address: Address) -> bool:
    if isinstance(address, IPv6Address):
        if address in _NAT64:
            return _is_public(IPv4Address(address.packed[-4:]))
        if address.is_site_local or address.sixtofour or address.teredo:
            return False
    return address.is_global and not (address.is_multicast or address.is_reserved)

"""Which hosts and ports a confined program may reach."""

import ipaddress
import re
from collections.abc import Collection, Iterable

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
_TARGET = re.compile(r"(?:\[([0-9a-f:.]{2,45})\]|((?:\*\.)?[a-z0-9_.-]{1,253})):([0-9]{1,5})")
# A gateway turns these into the IPv4 address that they end with.
_TRANSLATED = ipaddress.ip_network("64:ff9b::/96")


def split(target: str) -> tuple[str, int]:
    """Return the host and the port of `host:port`, in one spelling. Raises `ValueError`."""
    found = _TARGET.fullmatch(target.lower())
    if not (found and 0 < int(found[3]) < 65_536):
        raise ValueError("must be a host and a port, as in packages.example:443")
    host = (found[1] or found[2]).rstrip(".")
    return str(address_in(host) or host), int(found[3])


def address_in(host: str) -> Address | None:
    """Return the address that a host spells out, or None if it is a name."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_loopback(host: str) -> bool:
    return address.is_loopback if (address := address_in(host)) else host == "localhost"


def is_listed(listed: Collection[str], host: str, port: int) -> bool:
    """Whether a host is listed, by itself or, if it is a name, under a pattern like `*.example`."""
    return any(
        port == its_port
        and (host == name or (name[0] == "*" and host.endswith(name[1:]) and not address_in(host)))
        for name, its_port in map(split, listed)
    )


def permitted(listed: Collection[str], addresses: Iterable[str], port: int) -> list[str]:
    """Return those of a listed name's addresses that are public, or are listed themselves."""
    known = filter(None, map(address_in, addresses))
    return [str(each) for each in known if _is_public(each) or is_listed(listed, str(each), port)]


def _is_public(address: Address) -> bool:
    if address in _TRANSLATED:
        address = ipaddress.IPv4Address(address.packed[-4:])
    address = getattr(address, "sixtofour", None) or address
    return address.is_global and not (address.is_multicast or address.is_reserved)

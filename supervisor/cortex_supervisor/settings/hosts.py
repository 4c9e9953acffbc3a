"""Which names a request may use for us. Cortex has no authentication, so a web page must not reach it by rebinding."""

from functools import lru_cache
from ipaddress import IPv6Address, ip_address
from urllib.parse import urlsplit


@lru_cache(maxsize=256)
def is_loopback(name: str) -> bool:
    try:
        address = ip_address(name)
    except ValueError:
        return name.lower() in ("localhost", "localhost.")
    return ((isinstance(address, IPv6Address) and address.ipv4_mapped) or address).is_loopback


@lru_cache(maxsize=256)
def is_allowed(authority: str, own_host: str, allowed: tuple[str, ...]) -> bool:
    """`authority` is the value of `Host` or `Origin`."""
    name = _name_in(authority)
    return name is not None and (is_loopback(name) or name in map(_name_in, (own_host, *allowed)))


def _name_in(authority: str) -> str | None:
    if authority.count(":") > 1 and "[" not in authority and "//" not in authority:
        return authority.lower()  # A bare IPv6 address, as a setting gives it.
    try:
        parts = urlsplit(authority if "://" in authority else f"//{authority}")
    except ValueError:
        return None
    return None if "@" in parts.netloc else parts.hostname

"""Acting as another local account. It takes root."""

import ctypes
from contextlib import contextmanager

STRANGER = 54321
AS_A_USER = ("unshare", "--user", "--map-user=1000", "--map-group=1000")
"""Before a command: it has no privileges and is not uid 0, but can still read the checkout."""
WITHOUT_NAMESPACES = (
    *("unshare", "--user", "--map-root-user", "sh", "-c"),
    'echo 1 > /proc/sys/user/max_user_namespaces && exec "$@"',  # This limit is the new namespace's own.
    *("sh", *AS_A_USER),
)
"""The same, on a system that refuses it user namespaces."""


@contextmanager
def as_account(uid):
    """Sockets that this thread makes meanwhile belong to that account."""
    libc = ctypes.CDLL(None)
    "".encode("idna")  # That account may not be able to read Python's library.
    usual = libc.setfsuid(uid)
    try:
        yield
    finally:
        libc.setfsuid(usual)

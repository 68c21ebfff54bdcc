"""The rule by which the local servers refuse requests that another website makes through the user's browser."""

from typing import Protocol

LOOPBACK_HOSTS = ("127.0.0.1", "localhost")  # any other Host header indicates DNS rebinding
CROSS_ORIGIN_MESSAGE = "Requests from another website are refused. Paste the server's address into the address bar."


class Headers(Protocol):
    """The case-insensitive request headers of Flask or Starlette."""

    def get(self, key: str, default: str, /) -> str: ...


def is_cross_origin(headers: Headers) -> bool:
    """Return whether a browser sent the request for a page of another origin.

    Clients that are not browsers, such as 3D Slicer, send neither `Origin` nor `Sec-Fetch-Site`.
    """
    own_origin = f"http://{headers.get('Host', '')}"
    fetch_site = headers.get("Sec-Fetch-Site", "none")
    return headers.get("Origin", own_origin) != own_origin or fetch_site not in ("same-origin", "none")

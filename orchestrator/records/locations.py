"""Paths and URLs, as users write them and as we may repeat them."""

import os
import re
from urllib.parse import urlsplit, urlunsplit

Location = str | os.PathLike[str]


def is_url(location: str) -> bool:
    return re.match(r"[a-zA-Z][a-zA-Z0-9+.-]+(://|::)", location) is not None


def absolute(location: Location, base: str = ".") -> str:
    """`location` in a form that means the same in any process, resolved against `base`."""
    text = os.fspath(location)
    if is_url(text):
        return text
    if is_url(base):
        return text if os.path.isabs(text) else join(base, text)
    return os.path.abspath(os.path.join(base, os.path.expanduser(text)))


def join(folder: str, name: str) -> str:
    return f"{folder.rstrip('/')}/{name}"


def parent(location: str) -> str:
    return location.rstrip("/").rsplit("/", 1)[0] if is_url(location) else os.path.dirname(location)


def public(location: str) -> str:
    """`location` without the parts of a URL that can hold a password or a signed token."""
    if not is_url(location):
        return location
    return "::".join(_without_secrets(link) for link in location.split("::"))


def _without_secrets(url: str) -> str:
    parts = urlsplit(url)
    if "@" not in parts.netloc and "=" not in parts.query:
        return url
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))

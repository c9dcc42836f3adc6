"""Resolving paths and URLs, and removing their secrets before they are shown or recorded."""

import os
import posixpath
import re

Location = str | os.PathLike[str]

# A password is often pasted unescaped, with / ? # or @ in it. A port is not a password.
_LOGIN = re.compile(r"^([^/]*://)([^/:\[?]*:(?!\d+[/?])[^@]*@)?([^/?]*@)?")
_AZURE_CONTAINER = re.compile(r"(abfss?|wasbs?)://[a-z0-9-]+@")
_QUERY = re.compile(r"\?[^/=]*=.*")


def is_url(location: str) -> bool:
    return re.match(r"[a-zA-Z][a-zA-Z0-9+.-]+(://|::)", location) is not None


def is_id(name: object) -> bool:
    """Return whether `name` is the start of a run id, and not a path."""
    return (
        isinstance(name, str)
        and bool(re.fullmatch("[0-9a-f]{6,64}", name))
        and not os.path.exists(name)
    )


def absolute(location: Location, base: str = ".") -> str:
    """Resolve `location` against `base`, so that it means the same in any process."""
    text = os.fspath(location).removeprefix("sqlite:///")  # as SQLAlchemy spells a file
    if text.startswith("jdbc:") and "://" in text:
        text = text.removeprefix("jdbc:")
    if is_url(text):
        return text
    if is_url(base) and not os.path.isabs(text):
        # A bucket takes . and .. for names.
        protocol, mark, folder = base.rpartition("://")
        return protocol + mark + posixpath.normpath(join(folder, text))
    return os.path.abspath(os.path.join(base, os.path.expanduser(text)))


def join(folder: str, name: str) -> str:
    return f"{folder.rstrip('/')}/{name}"


def parent(location: str) -> str:
    return location.rstrip("/").rsplit("/", 1)[0] if is_url(location) else os.path.dirname(location)


def public(location: str) -> str:
    """Return `location` without the parts of a URL that can hold a password or a signed token."""
    if not is_url(location):
        return location
    return "::".join(map(_public_link, re.split(r"::(?=[\w+.-]+://)", location)))


def _public_link(url: str) -> str:
    if not _AZURE_CONTAINER.match(url):
        url = _LOGIN.sub(r"\1", url)
    return _QUERY.sub("", url)


def without_secrets(message: str) -> str:
    """Remove the secrets from each URL in `message`. Libraries quote URLs in their errors."""
    return re.sub(r"""[a-zA-Z][\w+.-]+://[^\s'"]+""", lambda url: public(url[0]), message)

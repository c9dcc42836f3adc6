import errno
import ssl

import pytest

from orchestrator.errors import is_outage
from orchestrator.store.folder import Folder


class UntrustedServer(ssl.SSLCertVerificationError, ConnectionError):
    """As aiohttp's error for a certificate that is rejected."""


class ConnectionStringError(ValueError):
    pass


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (OSError(errno.EIO, ""), True),
        (OSError(errno.EBUSY, ""), True),
        (OSError(errno.ESTALE, ""), True),
        (OSError(errno.ECONNREFUSED, ""), True),
        (OSError(errno.ENOENT, ""), False),
        (OSError(errno.EACCES, ""), False),
        (OSError("Not a gzipped file"), False),
        (ConnectionStringError(), False),
        (UntrustedServer(), False),
    ],
)
def test_an_outage_is_told_by_its_errno_however_it_is_wrapped(error, expected):
    def wrapped():
        try:
            raise error
        except Exception:
            raise RuntimeError from None

    with pytest.raises(RuntimeError) as raised:
        wrapped()
    assert is_outage(error) == is_outage(raised.value) == expected


def test_an_outage_that_the_caller_is_handling_is_not_ours(tmp_path):
    try:
        raise ConnectionResetError
    except ConnectionError:
        assert Folder(str(tmp_path)).read("absent") is None

"""Why a scheduler could not be joined, where TLS is the reason. Dask's own errors do not say."""

import re
import ssl
from collections.abc import Iterator

import dask.config
from distributed import Security
from distributed.comm.core import CommClosedError

from orchestrator.errors import first_line
from orchestrator.records.locations import without_secrets

_CA, _CERT, _KEY = (
    f"DASK_DISTRIBUTED__COMM__TLS__{name}" for name in ("CA_FILE", "CLIENT__CERT", "CLIENT__KEY")
)
_NOT_TLS = re.compile("WRONG_VERSION_NUMBER|RECORD_LAYER_FAILURE|cannot convert to SSL")
"""What OpenSSL or Tornado says when a plain scheduler speaks first."""


def why_not_joined(address: object, error: Exception) -> str:
    """Return the cause of a failed connection and, if it is TLS, the remedy."""
    encrypted = str(address).startswith("tls://")
    if problem := _unusable_settings(needed=encrypted):
        return problem
    causes = list(_causes(error))
    if not encrypted:
        if dask.config.get("distributed.comm.require-encryption") and "ncrypt" in str(error):
            return "Dask is set to require encryption. Give a tls:// address"
        if isinstance(error, CommClosedError):
            return "it closed the connection. If it uses TLS, give a tls:// address"
    elif doubt := next((c for c in causes if isinstance(c, ssl.SSLCertVerificationError)), None):
        return (
            f"its certificate is not trusted ({doubt.verify_message}). "
            f"It must be valid, and signed by the authority in {_CA}"
        )
    elif any(_NOT_TLS.search(str(cause)) for cause in causes):
        return "it does not speak TLS. Give a tcp:// address, or start it with certificates"
    elif isinstance(error, CommClosedError):
        return (
            "it refused the TLS connection. The certificate in "
            f"{_CERT} must be valid, and signed by the authority that the scheduler trusts"
        )
    return without_secrets(first_line(error))


def _unusable_settings(*, needed: bool) -> str | None:
    try:
        context = Security().get_connection_args("client")["ssl_context"]
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        for variable, key in ((_CA, "ca-file"), (_CERT, "client.cert"), (_KEY, "client.key")):
            if problem := _unreadable(dask.config.get(f"distributed.comm.tls.{key}")):
                return f"the file in {variable} cannot be read: {problem}"
        return f"the TLS settings cannot be used: {cause}. Check {_CA}, {_CERT} and {_KEY}"
    if needed and context is None:
        return (
            f"TLS needs certificates. Set {_CA}, {_CERT} and {_KEY}. "
            "A cluster from start_cluster takes work only from the program that started it"
        )
    return None


def _unreadable(setting: str | None) -> str | None:
    """Return why a file cannot be read. The setting may be a key, so it is never shown."""
    if setting and "\n" not in setting:
        try:
            open(setting, "rb").close()
        except OSError as error:
            return error.strerror
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = getattr(error, "real_error", None) or error.__cause__ or error.__context__

"""Recognising an outage in an error of deltalake, whose Rust core gives a text and no errno."""

import re

_OUTAGE = re.compile(
    r"status code:? (50[0234]|408|429)\b|error sending request|error decoding response body"
    r"|request or response body error"
)


def outage_in(error: BaseException) -> str | None:
    """Return the error on one line, without its colours, if it reports an outage."""
    text = " ".join(re.sub(r"\x1b\[\d+m|↳", "", str(error)).split())
    return text[:500] if _OUTAGE.search(text) else None

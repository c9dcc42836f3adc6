"""The log of a folder that Spark's structured streaming wrote. Only the files in it are data."""

import json
import re
from typing import Any
from urllib.parse import unquote

LOG = "_spark_metadata"
BATCH = r"(\d+)(\.compact)?"


def committed_names(system: Any, folder: str) -> set[str]:
    """Return the names of the committed files. They hold a UUID, and the folder may have moved."""
    entries = system.ls(f"{folder}/{LOG}", detail=False)
    found = filter(None, (re.fullmatch(rf".*/{BATCH}", entry) for entry in entries))
    batches = sorted((int(match[1]), bool(match[2]), match[0]) for match in found)
    # A compact batch repeats all before it.
    start = max((number for number, is_compact, _ in batches if is_compact), default=0)
    batches = [batch for batch in batches if batch[0] >= start]
    if len({number for number, _, _ in batches}) <= batches[-1][0] - start:
        raise ValueError(f"a batch is missing from its {LOG}")
    names: set[str] = set()
    for _, _, path in batches:
        for line in system.cat_file(path).splitlines()[1:]:  # the first is the version
            entry = json.loads(line)
            name = unquote(entry["path"].rpartition("/")[2])
            (names.add if entry["action"] == "add" else names.discard)(name)
    return names

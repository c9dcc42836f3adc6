"""The document in a model file: reading and writing it, and where XGBoost keeps what in it.

A .ubj file is in a part of Universal Binary JSON. Nothing here needs XGBoost to be loaded.
"""

import io
import json
import re
import struct
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from orchestrator.records.base import unique_keys
from orchestrator.records.schema import Schema

Document = dict[str, Any]

_CODES = {b"i": "b", b"U": "B", b"I": "h", b"l": "i", b"L": "q", b"d": "f", b"D": "d"}
_NUMBERS = {marker: struct.Struct(f">{code}") for marker, code in _CODES.items()}
_DTYPES = {marker: np.dtype(f">{code}") for marker, code in _CODES.items()}
_MARKERS = {dtype: marker for marker, dtype in _DTYPES.items()}
_CONSTANTS = {b"T": True, b"F": False, b"Z": None}
_LENGTH = struct.Struct(">cq")
"""XGBoost takes only lengths of 64 bits, whose marker is L."""
LEVEL_SECTIONS = {
    "quantile_alpha": "quantile_loss_param",
    "expectile_alpha": "expectile_loss_param",
}
"""Where a model's objective keeps its levels."""
_VERSION = re.compile(rb"version\[#L\0{7}\x03i(.)i(.)i(.)\}\Z", re.DOTALL)
_NODE_ARRAYS = (
    *("left_children", "right_children", "parents", "base_weights", "loss_changes", "sum_hessian"),
    *("split_indices", "split_conditions", "split_type", "default_left"),
)
_FORBIDDEN = {"[": "(", "]": ")", "<": "_lt_"}


def ubjson_key(name: str) -> bytes:
    """Return the name of a member, as XGBoost writes it."""
    return _LENGTH.pack(b"L", len(name.encode())) + name.encode()


def to_ubjson(value: Any) -> bytes:
    """Return a document as XGBoost writes it. Unlike its JSON, this holds any text."""
    if isinstance(value, str):
        return b"S" + ubjson_key(value)
    if isinstance(value, dict):
        members = (ubjson_key(name) + to_ubjson(value[name]) for name in sorted(value))
        return b"{" + b"".join(members) + b"}"
    if isinstance(value, np.ndarray):
        dtype = value.dtype.newbyteorder(">")
        header = b"[$" + _MARKERS[dtype] + b"#" + _LENGTH.pack(b"L", value.size)
        return header + value.astype(dtype).tobytes()
    if isinstance(value, list):
        return b"[#" + _LENGTH.pack(b"L", len(value)) + b"".join(map(to_ubjson, value))
    if value is None or isinstance(value, bool):
        return next(marker for marker, constant in _CONSTANTS.items() if constant is value)
    marker = b"d" if isinstance(value, float) else b"i" if -128 <= value < 128 else b"L"
    try:
        return marker + _NUMBERS[marker].pack(value)
    except (OverflowError, struct.error):
        raise ValueError("a number is too large") from None


def from_ubjson(content: bytes) -> Any:
    """Return the document in `content`, with typed arrays as NumPy's, or raise ValueError.

    Whatever two readers might take differently is refused, such as a repeated key.
    """
    stream = io.BytesIO(content)
    read = stream.read

    def length(marker: bytes) -> int:
        count: int = _NUMBERS[b"L"].unpack(read(8))[0]
        if marker != b"L" or not 0 <= count <= len(content) - stream.tell():
            raise ValueError
        return count

    def value() -> Any:
        marker = read(1)
        if marker == b"S":
            return read(length(read(1))).decode()
        if marker == b"{":
            return members()
        if marker == b"[":
            return elements()
        if marker in _CONSTANTS:
            return _CONSTANTS[marker]
        return _NUMBERS[marker].unpack(read(_NUMBERS[marker].size))[0]

    def members() -> dict[str, Any]:
        by_name = {}
        while (marker := read(1)) != b"}":
            name = read(length(marker)).decode()
            if name in by_name:
                raise ValueError
            by_name[name] = value()
        return by_name

    def elements() -> Any:
        marker = read(1)
        if marker == b"#":  # XGBoost always gives the length, and sometimes one type
            return [value() for _ in range(length(read(1)))]
        dtype = _DTYPES[read(1)]
        if marker + read(1) != b"$#":
            raise ValueError
        count = length(read(1))
        return np.frombuffer(read(count * dtype.itemsize), dtype, count)

    with suppress(ValueError, KeyError, RecursionError, struct.error):
        document = value()
        if stream.tell() == len(content):
            return document
    raise ValueError(f"this is not a model file, from byte {stream.tell():,} on")


def is_text(content: bytes) -> bool:
    """Tell JSON from its binary form, in which a letter follows the first brace."""
    return not content[1:2].isalpha()


def writer_of(content: bytes) -> tuple[int, ...] | None:
    """Return the version of XGBoost with which a .ubj file ends."""
    match = _VERSION.search(content[-32:])
    return tuple(map(ord, match.groups())) if match else None


def document_of(content: bytes) -> Any:
    """Return the document in a .json or .ubj file, or raise ValueError."""
    if is_text(content):
        return json.loads(content.decode(), object_pairs_hook=unique_keys)
    return from_ubjson(content)


def model_of(document: Document) -> Document:
    """Return the member with the trees. XGBoost 3.2 wraps DART around a gbtree."""
    booster = document["learner"]["gradient_booster"]
    model: Document = (booster["gbtree"] if booster["name"] == "dart" else booster)["model"]
    return model


def weights_of(document: Document) -> list[float]:
    """Return DART's weight for each tree, or none."""
    beside = document["learner"]["gradient_booster"].get("weight_drop")
    return list(beside or model_of(document).get("weight_drop") or ())


def exchange_children(tree: Document, nodes: Collection[int]) -> None:
    """Exchange the children of some nodes in a tree of scalar leaves, as `from_ubjson` reads it.

    The nodes are then numbered as XGBoost grows them depthwise: by level, and from left to right.
    """
    left, right = tree["left_children"].tolist(), tree["right_children"].tolist()
    for node in nodes:
        left[node], right[node] = right[node], left[node]
    old = [0]
    for node in old:  # it grows meanwhile
        if left[node] >= 0:
            old += left[node], right[node]
    order = np.array(old)
    for name in _NODE_ARRAYS:
        tree[name] = tree[name][order]
    splits = np.flatnonzero(tree["left_children"] >= 0)
    tree["left_children"][splits] = np.arange(1, len(order), 2)
    tree["right_children"][splits] = np.arange(2, len(order), 2)
    tree["parents"][1:] = splits.repeat(2)
    if len(tree["categories_nodes"]):
        sets = np.split(tree["categories"], tree["categories_segments"][1:])
        renumbered = order.argsort()[tree["categories_nodes"]].astype(np.int32)
        by_node = renumbered.argsort()
        sizes = tree["categories_sizes"][by_node]
        tree["categories"] = np.concatenate([sets[at] for at in by_node])
        tree["categories_nodes"] = renumbered[by_node]
        tree["categories_segments"], tree["categories_sizes"] = sizes.cumsum() - sizes, sizes


def numbers_in(text: str) -> list[float]:
    """Return the float32 values of a setting such as `base_score`."""
    with np.errstate(over="ignore"):
        return list(np.array(text.strip("[](),").split(","), float).astype(np.float32).tolist())


def feature_types(categories: Sequence[Sequence[str]]) -> list[str]:
    """Return XGBoost's feature types. A text column that is always missing counts as a number."""
    return ["c" if words else "float" for words in categories]


def stock_names(schema: Schema) -> list[str]:
    """Return the feature names without the characters that XGBoost forbids, and still distinct."""
    names = [feature.name for feature in schema.features]
    taken = set(names)
    for at, name in enumerate(names):
        allowed = name.translate(str.maketrans(_FORBIDDEN))
        if allowed != name:
            while allowed in taken:
                allowed += "_"
            names[at] = allowed
            taken.add(allowed)
    return names

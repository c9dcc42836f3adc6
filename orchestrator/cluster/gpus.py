"""The GPU that a process would train on."""

import os
from typing import Any

from distributed.diagnostics import nvml


def gpu_facts() -> dict[str, Any]:
    """The fields of a `Machine` that describe its GPU."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "" or not nvml.device_get_count():
        return {"gpu": None}
    return {"gpu": str(nvml.one_time()["name"])}

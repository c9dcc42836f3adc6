"""A CPU in the GPU's place: g++ compiles the kernels, and NumPy holds arrays that it cannot read.

Inside `on_host_gpus`, a run on the device "cpu" takes the GPU's path through the code.
"""

import ctypes
import hashlib
import os
import re
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from xgboost import collective

from orchestrator.exact.gpu import device

_FLAGS = ["-std=c++17", "-O1", "-ffp-contract=off", "-fno-strict-aliasing", "-shared", "-fPIC"]
_DTYPES = {
    "float": np.float32,
    "double": np.float64,
    "bool": np.bool_,
    "unsigned char": np.uint8,
    "unsigned short": np.uint16,
    "int": np.int32,
    "unsigned": np.uint32,
    "long long": np.int64,
    "unsigned long long": np.uint64,
}
_MOST_BLOCKS = 3
_one_at_a_time = threading.Lock()

sources = set()
"""Every kernel that this process has run."""
fetched = []
"""The size in bytes of each array that this process has copied to the host."""


class HostArray:
    """An array with the views of CuPy's. Anything that would compute or copy raises."""

    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, values):
        assert isinstance(values, np.ndarray), "a single value stays on the device too"
        self._values = values
        for name in ("shape", "dtype", "size", "ndim", "nbytes", "flags"):
            setattr(self, name, getattr(values, name))

    def _view(self, values):
        assert not values.size or np.may_share_memory(values, self._values), "this would copy"
        return HostArray(values)

    def __len__(self):
        return len(self._values)

    def __getitem__(self, which):
        return self._view(self._values[which])

    def reshape(self, *shape):
        return self._view(self._values.reshape(*shape))

    @property
    def T(self):
        return self._view(self._values.T)

    def set(self, values):
        assert isinstance(values, np.ndarray)
        assert (values.shape, values.dtype) == (self.shape, self.dtype)
        assert self.flags.forc
        self._values[...] = values

    def get(self, order):
        assert self.flags.forc, "CuPy would run a kernel of its own"
        fetched.append(self.nbytes)
        return self._values.copy(order)

    def _refuse(self, *arguments, **named):
        raise TypeError("the host cannot read an array on the device")

    __array__ = __array_function__ = __iter__ = __bool__ = __eq__ = __reduce__ = _refuse


def _unset(shape, dtype):
    """Return an array of rubbish, as a GPU's fresh memory may be."""
    values = np.empty(shape, dtype)
    values.reshape(-1).view(np.uint8)[:] = 1 if values.dtype == np.bool_ else 0xC5
    return HostArray(values)


def _parameters(source):
    """Return the type of each of the kernel's parameters, and whether it is an array."""
    listed = re.search(r"KERNEL\s*\(([^)]*)\)", source)[1].split(",")
    found = [re.fullmatch(r"\s*(?:const )?([a-z ]+?)( ?\* ?| )\w+\s*", one) for one in listed]
    return [(match[1], "*" in match[2]) for match in found]


def _library(text):
    """Compile `text`, unless some process already has."""
    folder = Path(tempfile.gettempdir(), f"orchestrator-host-kernels-{os.getuid()}")
    folder.mkdir(0o700, exist_ok=True)
    path = folder / hashlib.sha256(f"{_FLAGS}{text}".encode()).hexdigest()
    if not path.exists():
        own = path.with_suffix(f".{os.getpid()}")
        subprocess.run(["g++", *_FLAGS, "-xc++", "-", "-o", own], input=text.encode(), check=True)
        own.replace(path)
    return ctypes.CDLL(path)


@cache
def _launcher(source):
    parameters = _parameters(source)
    passed = ", ".join(
        f"({kind}*)host_arguments[{at}]" if is_array else f"*({kind}*)host_arguments[{at}]"
        for at, (kind, is_array) in enumerate(parameters)
    )
    cuda = Path(__file__).with_suffix(".h").read_text()
    library = _library(f"{cuda}{device.with_prelude(source)}\nvoid host_call() {{run({passed});}}")

    def launch(grid, block, arguments):
        arrays = []
        for (kind, is_array), value in zip(parameters, arguments, strict=True):
            assert isinstance(value, HostArray if is_array else np.generic), (kind, value)
            assert value.dtype == _DTYPES[kind], (kind, value.dtype)
            arrays.append(value._values if is_array else np.array(value))
        pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
        with _one_at_a_time:
            library.host_launch(min(grid[0], _MOST_BLOCKS), pointers)

    return launch


class HostGpu(device.Gpu):
    def __init__(self):
        self._cupy = SimpleNamespace(
            empty=_unset, zeros=lambda shape, dtype: HostArray(np.zeros(shape, dtype))
        )

    def for_xgboost(self, array):
        return array._values

    def memory(self):
        return 16 * 2**30

    def release(self):
        pass

    def _compiled(self, source):
        with _one_at_a_time:
            sources.add(source)
            return _launcher(source)


class FlawedGpu(HostGpu):
    """On the last rank, it compiles other text than it is given."""

    def __init__(self, right, wrong):
        super().__init__()
        self._edit = right, wrong

    def _compiled(self, source):
        is_last = collective.get_rank() == collective.get_world_size() - 1
        return _launcher(source.replace(*self._edit) if is_last else source)


def install(kind=HostGpu):
    device.GPUS["cpu"] = kind


def remove():
    device.GPUS.pop("cpu", None)


@contextmanager
def on_host_gpus(client, kind=HostGpu):
    try:
        client.run(install, kind)
        yield
    finally:
        client.run(remove)

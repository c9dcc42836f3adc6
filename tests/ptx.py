"""Compiling a kernel for CUDA as CuPy does, with NVIDIA's NVRTC and no GPU, and reading its PTX."""

import ctypes
import re
from functools import cache
from importlib.metadata import files

from orchestrator.exact.gpu import device

_ADDED_BY_CUPY = ("--std=c++17", "-ftz=true", "--device-as-default-execution-space")
_OLDEST_GPU = "-arch=compute_75"
_FLOATING = re.compile(r"^\s*(?:@\S+\s+)?([a-z]\w*\.[\w.]*\bf(?:32|64)\b[\w.]*)", re.MULTILINE)
# ptxas may still fuse an add or a mul that does not name its rounding.
_EXACT = re.compile(
    r"(add|sub|mul|div|rcp|sqrt)\.rn\.f64|(abs|neg|min|max|copysign|setp\.\w+)\.f64"
    r"|(mov|selp|ld|st)\.[\w.]+|cvt\.(rni?\.)?f64\.\w+|cvt\.rzi\.[su]\d+\.f64"
    r"|cvt\.ftz\.f64\.f32|cvt\.rn\.ftz\.f32\.f64"  # in widen and narrow, past the subnormals
)


@cache
def _nvrtc():
    paths = {path.name: path.locate() for path in files("nvidia-cuda-nvrtc")}
    libraries = [ctypes.CDLL(paths[name]) for name in sorted(paths) if ".so" in name]
    return libraries[-1]  # its built-ins sort first, and must be loaded first


def ptx_of(source, options=device.OPTIONS):
    nvrtc, program = _nvrtc(), ctypes.c_void_p()

    def read(part):
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{part}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{part}")(program, text)
        return text.value.decode()

    text = device.with_prelude(source).encode()
    assert not nvrtc.nvrtcCreateProgram(ctypes.byref(program), text, b"kernel.cu", 0, None, None)
    flags = [flag.encode() for flag in (*options, *_ADDED_BY_CUPY, _OLDEST_GPU)]
    failed = nvrtc.nvrtcCompileProgram(program, len(flags), (ctypes.c_char_p * len(flags))(*flags))
    assert not failed, read("ProgramLog")
    ptx = read("PTX")
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return ptx


def inexact_instructions(ptx):
    """Return the floating-point instructions that may not give the CPU's bits."""
    return {name for name in _FLOATING.findall(ptx) if not _EXACT.fullmatch(name)}


def check_ptx(source):
    ptx = ptx_of(source)
    assert ".entry run(" in ptx
    assert not inexact_instructions(ptx), inexact_instructions(ptx)

"""Runs the `cukiln` command in this process. tools/hosted.cpp is the other side."""

from __future__ import annotations

import contextlib
import ctypes
import enum
import json
import os
import sys
from collections.abc import Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from cukiln import _interop, _native
from cukiln._bench.backends import Case, Implementation, Make, Unsupported, registered

if TYPE_CHECKING:
    from torch import Tensor

_DONE, _SKIPPED, _FAILED = range(3)
_StepFunction = ctypes.CFUNCTYPE(
    ctypes.c_int,
    ctypes.c_int,
    ctypes.c_int,
    ctypes.c_char_p,
    ctypes.c_void_p,
    ctypes.POINTER(ctypes.c_char_p),
)


class _Step(enum.IntEnum):
    MAKE = 0
    RUN = 1
    FINISH = 2
    RELEASE = 3


def _borrow(view: dict[str, Any]) -> Tensor:
    import torch

    dtype = _interop.torch_dtypes()[view["dtype"]]
    if view["bytes"] == 0:
        return torch.empty(view["shape"], dtype=dtype, device="cuda")
    interface = {"shape": (view["bytes"],), "typestr": "|u1", "data": (view["address"], False), "version": 3}
    memory = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")
    return memory.view(dtype).as_strided(view["shape"], view["strides"])


class _Host:
    def __init__(self, makers: Sequence[Make]) -> None:
        self._makers = makers
        self._made: dict[int, Implementation] = {}
        # The tool reads it after `step` has returned.
        self._message = b""

    def step(self, index: int, step: int, call_json: bytes | None, stream: int | None, message: Any) -> int:
        try:
            # Standard output belongs to the tool, whatever a library prints.
            with contextlib.redirect_stdout(sys.stderr):
                self._take(index, _Step(step), call_json, stream or 0)
            return _DONE
        except ModuleNotFoundError as error:
            status, text = _SKIPPED, f"{error.name} is not installed"
        except (Unsupported, ImportError) as error:
            status, text = _SKIPPED, str(error)
        except BaseException as error:
            # Nothing may unwind into the tool.
            status, text = _FAILED, f"{type(error).__name__}: {error}"
        message[0] = self._message = text.encode(errors="replace")
        return status

    def _take(self, index: int, step: _Step, call_json: bytes | None, stream: int) -> None:
        import torch

        if call_json is not None:
            call = json.loads(call_json)
            tensors = {name: [_borrow(view) for view in views] for name, views in call["tensors"].items()}
            self._made[index] = self._makers[index](Case(call["settings"], tensors))
            torch.cuda.synchronize()
        elif step == _Step.RELEASE:
            del self._made[index]
            torch.cuda.empty_cache()
        else:
            made = self._made[index]
            with torch.cuda.stream(_interop.as_torch_stream(stream)):
                (made.run if step == _Step.RUN else made.finish)()


def run_tool(words: Sequence[str]) -> int:
    """Runs one command and returns its exit status. For one call in a process."""
    library = ctypes.CDLL(os.path.join(os.path.dirname(_native.__file__), "lib", "libcukiln_hosted_tool.so"))

    def strings(texts: Sequence[str]) -> ctypes.Array[ctypes.c_char_p]:
        return (ctypes.c_char_p * len(texts))(*map(os.fsencode, texts))

    names = strings([name for pair in registered for name in pair])
    step = _StepFunction(_Host(list(registered.values())).step)
    return int(library.cukiln_run_hosted_tool(strings(words), len(words), names, len(registered), step))

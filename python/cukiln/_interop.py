"""What the native module asks of other libraries, on the routes that need not be fast."""

from __future__ import annotations

import reprlib
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from cukiln._errors import ArgumentError

if TYPE_CHECKING:
    import torch

_DLPACK_CUDA_DEVICES = (2, 13)
# DLPack spells the default stream 1, since 0 would be ambiguous.
_DLPACK_DEFAULT_STREAM = 1


def describe(value: object) -> str:
    kind = type(value).__name__
    if hasattr(value, "shape") and getattr(value, "ndim", 0) > 0:
        return f"a {kind} of shape {tuple(value.shape)}"
    return "None" if value is None else f"{reprlib.repr(value)} ({kind})"


def stream_handle(stream: Any) -> int:
    """The handle of a stream object, or for None of the current stream of PyTorch or else CuPy."""
    if stream is None:
        torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
        if torch is not None and torch.cuda.is_initialized():
            return torch.cuda.current_stream().cuda_stream
        return 0 if cupy is None else cupy.cuda.get_current_stream().ptr
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    for attribute in ("cuda_stream", "ptr"):
        if hasattr(stream, attribute):
            return int(getattr(stream, attribute))
    raise ArgumentError(f"stream is {describe(stream)}; expected a stream of PyTorch or CuPy, or a handle")


def stream_of(array: Any) -> int:
    """The current stream of the library that made an array."""
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(array, cupy.ndarray):
        return cupy.cuda.get_current_stream(array.device.id).ptr
    return stream_handle(None)


def lend(array: Any, name: str, stream: int) -> object:
    """A DLPack capsule of an array, ready for work on `stream`."""
    if array.__dlpack_device__()[0] not in _DLPACK_CUDA_DEVICES:
        raise ArgumentError(f"{name} is {describe(array)} that is not on a GPU; expected a CUDA device")
    try:
        try:
            return array.__dlpack__(stream=stream or _DLPACK_DEFAULT_STREAM, max_version=(1, 1))
        except TypeError:
            # The protocol's own way to tell a library from before DLPack 1.
            return array.__dlpack__(stream=stream or _DLPACK_DEFAULT_STREAM)
    except BufferError as error:
        raise ArgumentError(f"{name} refuses DLPack ({error}); expected an array that exports") from error


def tensor_attributes(tensor: torch.Tensor, name: str) -> tuple[Any, ...]:
    """The dtype, shape, strides, address and device index."""
    if not tensor.is_cuda:
        raise ArgumentError(f"{name} is on {tensor.device}; expected a CUDA device")
    if tensor.is_nested or str(tensor.layout) != "torch.strided":
        raise ArgumentError(f"{name} is sparse or nested; expected a dense tensor")
    try:
        address = tensor.data_ptr()
    except RuntimeError as error:
        raise ArgumentError(
            f"{name} has no memory of its own, as under vmap; expected a plain tensor"
        ) from error
    return tensor.dtype, tensor.shape, tensor.stride(), address, tensor.get_device()


def torch_dtypes() -> list[torch.dtype]:
    """In the order of cukiln::DType."""
    import torch

    floats = ["float32", "float16", "bfloat16", "float64", "float8_e4m3fn", "float8_e5m2"]
    integers = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]
    usual = [getattr(torch, name) for name in (*floats, *integers, "bool")]
    # Before PyTorch 2.8, bytes stand in for these two.
    return [
        *usual,
        getattr(torch, "float4_e2m1fn_x2", torch.int8),
        getattr(torch, "float8_e8m0fnu", torch.uint8),
    ]


def torch_stream(device: int) -> int:
    import torch

    return torch.cuda.current_stream(device).cuda_stream


def as_torch_stream(handle: int, device: int | None = None) -> torch.cuda.Stream:
    import torch

    return torch.cuda.ExternalStream(handle, device) if handle else torch.cuda.default_stream(device)


def call_on_stream(call: Callable[[], object], stream: int) -> None:
    import torch

    with torch.cuda.stream(as_torch_stream(stream)):
        call()


def torch_empty(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, device: int, stream: int
) -> torch.Tensor:
    import torch

    with torch.cuda.device(device), torch.cuda.stream(as_torch_stream(stream, device)):
        return torch.empty_strided(shape, strides, dtype=dtype, device="cuda")


def torch_allocator() -> Callable[..., torch.Tensor]:
    """Takes a shape, strides and a dtype, and allocates on the current device and stream."""
    import torch

    def empty_strided(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return torch.empty_strided(shape, strides, dtype=dtype, device="cuda")

    # What Inductor's generated code calls: the same allocator, without argument parsing or dispatch.
    guards = getattr(getattr(torch._C, "_dynamo", None), "guards", None)
    return getattr(guards, "_empty_strided_cuda", empty_strided)


def is_fx_tracing() -> bool:
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    return get_proxy_mode() is not None


def version_raiser() -> Callable[[list[torch.Tensor]], None]:
    """Takes a list of tensors that were written behind autograd's back."""
    import torch

    def one_by_one(tensors: list[torch.Tensor]) -> None:
        for tensor in tensors:
            if not tensor.is_inference():
                torch.autograd.graph.increment_version(tensor)

    return torch._C._increment_version if torch.__version__ >= "2.6" else one_by_one


def refuse_leaves(operation: str, written: list[torch.Tensor]) -> None:
    for tensor in written:
        base = tensor if tensor._base is None else tensor._base
        if base.requires_grad and base.is_leaf:
            raise ArgumentError(
                f"{operation}: it would write a leaf that requires gradients; expected torch.no_grad()"
            )

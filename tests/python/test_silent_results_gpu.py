"""Uses that could give a wrong result with no error: each must be right, or refused."""

import ctypes
import struct

import numpy
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import cukiln
from cukiln import moe, quant
from cukiln.modeling.engram import engram_gate
from cukiln.modeling.mhc.ops import mhc_pre_norm_fn
from cukiln.transpose import transpose
from support import assert_same, run_python

pytestmark = pytest.mark.gpu

PUT = """#include <cukiln/device/types.cuh>
template <class T> __global__ void put(float* y, T x) { *y = float(x); }"""


def noise(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, dtype=dtype, device="cuda")


def put_kernel(dtype):
    return cukiln.default_runtime().kernel(cukiln.Template.from_string(PUT).specialize("put", dtype))


def test_autograd_sees_a_write_to_an_output_or_in_place():
    weight, buffer = noise(64, 64).requires_grad_(), noise(64, 64)
    loss = (weight * buffer).sum()
    transpose(noise(64, 64), out=buffer)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()
    ids = torch.zeros(4, 2, dtype=torch.int64, device="cuda")
    moe.inplace_unique_group_indices(ids, 8)
    assert ids._version > 0
    with torch.inference_mode():
        transpose(noise(64, 64), out=noise(64, 64))


@pytest.mark.parametrize("backend", [None, "aot_eager", "inductor"])
@pytest.mark.parametrize("into_buffer", [False, True])
def test_a_backward_pass_fails_only_if_it_reaches_a_plain_operation(backend, into_buffer):
    def function(x):
        return transpose(x, out=torch.empty_like(x) if into_buffer else None) + x, 2 * x

    torch._dynamo.reset()
    run = function if backend is None else torch.compile(function, fullgraph=True, backend=backend)
    x = noise(64, 64).requires_grad_()
    through, beside = run(x)
    assert torch.equal(through, x.T + x)
    beside.sum().backward()
    assert (x.grad == 2).all()
    with pytest.raises(cukiln.Error, match=r"batched_transpose has no gradient"):
        run(x)[0].sum().backward()


def test_a_users_own_function_gives_the_gradient_and_a_leaf_is_not_overwritten():
    class Transposed(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: transpose(x))
        backward = staticmethod(lambda ctx, grad: transpose(grad.contiguous()))

    x, grad = noise(64, 32).requires_grad_(), noise(32, 64)
    Transposed.apply(x).backward(grad)
    assert torch.equal(x.grad, grad.T)
    with pytest.raises(cukiln.ArgumentError, match="leaf"):
        transpose(grad, out=x)


def scales_of(x):
    return quant.per_token_cast(x, "e4m3", 128)[1] * 2


@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_make_fx_traces_the_operation(pre_dispatch):
    traced, other = make_fx(scales_of, pre_dispatch=pre_dispatch)(noise(8, 512)), 100 * noise(8, 512)
    assert torch.equal(traced(other), scales_of(other))


@pytest.mark.filterwarnings("ignore")
def test_what_a_tracer_cannot_see_is_refused():
    with pytest.raises(cukiln.ArgumentError, match="constant"):
        torch.jit.trace(scales_of, noise(8, 512))
    with pytest.raises(cukiln.ArgumentError, match="constant"):
        make_fx(lambda y: put_kernel(torch.float32).launch(1, 1, y, 1.0))(noise(1, dtype=torch.float32))


def test_an_output_may_lie_beside_its_input_but_not_on_it():
    both = noise(2, 64, 64)
    assert torch.equal(transpose(both[0], out=both[1]), both[0].T)
    with pytest.raises(cukiln.ArgumentError, match="shares memory"):
        transpose(both[0], out=both[0])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float8_e4m3fn])
def test_a_number_keeps_its_value_in_a_narrow_float(dtype):
    y = torch.zeros(1, device="cuda")
    bits = torch.tensor([3.0]).to(dtype).view(torch.uint8).numpy().tobytes()
    for three in (3, 3.0, numpy.float16(3), numpy.int16(3), bits):
        put_kernel(dtype).launch(1, 1, y.zero_(), three)
        assert y.item() == 3, repr(three)


def test_a_fault_is_raised_once_by_the_next_call():
    moe.get_fused_mapping(torch.zeros(64, 1, dtype=torch.int64, device="cuda"), 8, 32, 1)
    torch.cuda.synchronize()
    with pytest.raises(cukiln.DeviceFaultError, match=r"get_fused_mapping.*more tokens"):
        transpose(noise(8, 8))
    transpose(noise(8, 8))


def test_a_fault_that_nobody_collects_is_logged_at_exit():
    assert "get_fused_mapping" in run_python("""
        import os, torch, cukiln
        os.dup2(1, 2)
        cukiln.moe.get_fused_mapping(torch.zeros(64, 1, dtype=torch.int64, device="cuda"), 8, 32, 1)
        torch.cuda.synchronize()
    """)


def test_nan_survives_e2m1_and_the_lossless_cast():
    x = noise(128, 128)
    x[0, 0] = torch.nan
    packed = {"use_tma_aligned_col_major_sf": True, "use_packed_ue8m0": True}
    for layout in ({}, packed):
        pair = quant.per_token_cast(x, "e2m1", 32, round_sf=True, **layout)
        assert torch.equal(pair[0], cukiln.torch.cast(x, "e2m1", (1, 32), round_sf=True, **layout)[0])
        wider = quant.per_block_cast_lossless(pair, "e4m3", (1, 32), (1, 128))
        for back in (quant.cast_back(pair, "fp32", (1, 32)), quant.cast_back(wider, "fp32", (1, 128))):
            assert back[0, :32].isnan().all() and back.isnan().sum() == 32


class ReadOnly:
    """Exports as a read-only array must: only by DLPack 1, with its flag."""

    def __init__(self, tensor):
        self.tensor, self.__dlpack_device__ = tensor, tensor.__dlpack_device__

    def __dlpack__(self, *, max_version=None, **rest):
        if max_version is None:
            raise BufferError("a read-only array needs DLPack 1")
        capsule = self.tensor.__dlpack__(max_version=max_version, **rest)
        address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        ctypes.c_uint64.from_address(
            address_of(capsule, b"dltensor_versioned") + struct.calcsize("IIPP")
        ).value = 1
        return capsule


def test_a_read_only_array_is_an_input_and_no_output():
    x, run = noise(1, 64, 32), cukiln.Operation("transpose.batched_transpose")
    assert torch.equal(run(x=ReadOnly(x))[0], x.mT)
    with pytest.raises(cukiln.ArgumentError, match="read-only"):
        run(x=x, out=ReadOnly(noise(1, 32, 64)))


@pytest.mark.parametrize("family", ["engram", "mhc"])
def test_a_main_grad_may_lie_at_any_offset_of_a_flat_buffer(family):
    x, k, v = noise(1, 9, 4, 256), noise(1, 9, 4, 256), noise(1, 9, 256)
    if family == "engram":
        parameters = [noise(4, 256), noise(4, 256)]
    else:
        parameters = [noise(24, 1024, dtype=torch.float32), noise(1024, dtype=torch.float32)]

    def main_grads_from(offset):
        sizes = [parameter.numel() for parameter in parameters]
        flat = torch.zeros(offset + sum(sizes), device="cuda")[offset:]
        for parameter, part in zip(parameters, flat.split(sizes), strict=True):
            parameter.requires_grad_().main_grad = part.view(parameter.shape)
        if family == "engram":
            engram_gate(x, k, v, *parameters, 1e-6, 1e-6).sum().backward()
        else:
            mhc_pre_norm_fn(x, *parameters, 1e-6).sum().backward()
        return flat

    assert main_grads_from(0).any()
    assert_same(main_grads_from(1), main_grads_from(0))


def test_a_cooperative_kernel_runs_in_a_green_context():
    from torch.cuda.green_contexts import GreenContext

    q, cache = noise(1, 32, 128), noise(256, 2, 16, 8, 128)
    tables = torch.arange(256, dtype=torch.int32, device="cuda")[None]
    lengths = torch.tensor([4096], dtype=torch.int32, device="cuda")
    expected = cukiln.attention.paged_decode(q, cache, block_tables=tables, seq_lens=lengths)
    torch.cuda.synchronize()
    green = GreenContext.create(num_sms=32, device_id=0)
    stream = green.Stream()
    with torch.cuda.stream(stream):
        found = cukiln.attention.paged_decode(q, cache, block_tables=tables, seq_lens=lengths)
    stream.synchronize()
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=2e-2)

"""The generic binding on a GPU, through quant.per_token_cast."""

import concurrent.futures
import signal

import pytest
import torch

import cukiln
from cukiln.quant import per_token_cast
from support import assert_captures, assert_compiles, assert_same, run_python

pytestmark = pytest.mark.gpu


def values(rows=33, hidden=512):
    return torch.randn(rows, hidden, dtype=torch.bfloat16, device="cuda")


def cast(x, **more):
    return per_token_cast(x, "e4m3", 128, **more)


def reference(x):
    blocks = x.detach().float().unflatten(1, (-1, 128))
    amax = blocks.abs().amax(dim=2, keepdim=True).clamp_min(1e-4)
    limit = torch.full_like(amax, 448)
    return (blocks * (limit / amax)).flatten(1).to(torch.float8_e4m3fn), (amax / limit).squeeze(2)


def occupy_the_stream():
    torch.cuda._sleep(50_000_000)


class ByProtocol:
    """An array of some other library."""

    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


@pytest.mark.parametrize("rows", [0, 1, 33])
def test_eager(rows):
    x = values(rows)
    assert_same(cast(x), reference(x))


@pytest.mark.parametrize(
    "wrap", [torch.Tensor.requires_grad_, torch.nn.Parameter, ByProtocol, lambda x: x.repeat(1, 2)[:, :512]]
)
def test_every_kind_of_input_crosses(wrap):
    x = values()
    assert_same(cast(wrap(x)), reference(x))


def test_passed_outputs_are_written_and_returned():
    x = values()
    out, scales = (torch.empty_like(tensor) for tensor in reference(x))
    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    results = cast(x, out=out, out_sf=scales)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == before
    assert results[0] is out and results[1] is scales
    assert_same(results, reference(x))


def test_outputs_have_the_described_strides():
    assert cast(values(), use_tma_aligned_col_major_sf=True)[1].stride() == (1, 36)


def test_captured():
    assert_captures(cast, (values(),), (values(),))


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.parametrize("column_major", [False, True])
def test_compiled_with_a_dynamic_token_count(backend, column_major):
    def function(x):
        return cast(x * 2, use_tma_aligned_col_major_sf=column_major)

    # Inductor keeps one graph for a tensor with padding and another for one without.
    counts = (33, 62, 7) if column_major and backend == "inductor" else (33, 64, 7)
    assert_compiles(function, *[(values(rows),) for rows in counts], backend=backend)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compiled_with_a_passed_output(backend):
    def function(x, scales):
        return cast(x, out_sf=scales)[0], scales + 1

    calls = [(values(rows), torch.zeros(rows, 4, device="cuda")) for rows in (33, 70)]
    assert_compiles(function, *calls, backend=backend)


def test_compiled_against_the_reference_with_an_input_that_requires_gradients():
    x = values().requires_grad_()
    out, scales = torch.compile(cast, fullgraph=True, backend="aot_eager")(x)
    assert_same((out, scales), reference(x))


@pytest.mark.parametrize("by_argument", [False, True])
def test_a_side_stream_orders_the_call(by_argument):
    x, late = values(), values()
    cast(x)
    torch.cuda.synchronize()
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        occupy_the_stream()
        x.copy_(late)
        results = None if by_argument else cast(x)
    results = results or cast(x, stream=side)
    side.synchronize()
    assert_same(results, reference(late))


def test_outputs_obey_record_stream():
    x = values(4096)
    out, _ = cast(x)
    address = out.data_ptr()
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        occupy_the_stream()
    out.record_stream(side)
    del out
    assert cast(x)[0].data_ptr() != address


def test_from_new_threads():
    inputs = [values(hidden=768) for _ in range(4)]
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        assert_same(list(threads.map(cast, inputs)), list(map(reference, inputs)))


def test_cupy_arrays_on_cupys_stream():
    cupy = pytest.importorskip("cupy")
    x = values().float()
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        array = cupy.from_dlpack(x) + 0
        results = cast(array), cast(array[1:, 128:384]), cast(array, stream=torch.cuda.current_stream())
        with pytest.raises(cukiln.ArgumentError, match="x has a complex dtype"):
            cast(array.astype(cupy.complex64))
        stream.synchronize()
    assert_same(results, (reference(x), reference(x[1:, 128:384]), reference(x)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {"x": values().double()}, r"dtype is f64; expected one of .*bf16"),
        (lambda: {"x": values().to(torch.complex64)}, r"x has a complex dtype .*expected f16"),
        (lambda: {"x": values()[0]}, r"x has shape \(512\); expected rank 2"),
        (lambda: {"x": values(512).t()}, r"x has strides \(1, 512\); expected \(any, 1\)"),
        (lambda: {"x": values()._neg_view()}, "x is a lazily negated view"),
        (lambda: {"x": values().float().to_sparse()}, "x is sparse or nested"),
        (lambda: {"out_sf": torch.zeros(33, 4)}, "out_sf is on cpu; expected a CUDA device"),
        (lambda: {"out_sf": values(33, 5).float()}, r"out_sf has shape \(33, 5\); expected \(33, 4\)"),
        (lambda: {"num_per_channels": 100}, "num_per_channels is 100; expected 16, 32"),
    ],
)
def test_a_wrong_argument_is_named_and_nothing_runs(make, message):
    out = torch.full((33, 512), 7, dtype=torch.uint8, device="cuda")
    arguments = {"x": values(), "fmt": "e4m3", "num_per_channels": 128, "out": out.view(torch.float8_e4m3fn)}
    with pytest.raises(AssertionError, match=f"quant.per_token_cast: .*{message}"):
        per_token_cast(**arguments | make())
    assert (out == 7).all()


def test_ctrl_c_during_the_first_compile_launches_nothing():
    x, scales = values(), torch.zeros(33, 4, device="cuda")
    usual = cukiln.default_runtime()
    cukiln.set_default_runtime(cukiln.Runtime(cache_dir=""))
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.01)
            cast(x, out_sf=scales)
        assert not scales.any()
        assert_same(cast(x), reference(x))
    finally:
        signal.signal(signal.SIGALRM, handler)
        cukiln.set_default_runtime(usual)


def test_the_sm_budget():
    everything = torch.cuda.get_device_properties().multi_processor_count
    assert cukiln.get_num_sms() == cukiln.get_device_num_sms() == everything
    assert (
        cukiln.config.get_max_smem_per_sm()
        == torch.cuda.get_device_properties().shared_memory_per_multiprocessor
    )
    cukiln.set_num_sms(3)
    assert cukiln.get_num_sms() == 3
    cukiln.set_num_sms(everything)
    for wrong in (0, everything + 1, 2.5):
        with pytest.raises(AssertionError, match=f"num_sms is {wrong}; expected an integer from 1"):
            cukiln.set_num_sms(wrong)


def test_a_forked_data_loader_and_exit_with_work_in_flight_are_clean():
    printed = run_python("""
        import torch, cukiln
        for _ in range(2):
            loader = torch.utils.data.DataLoader(
                torch.ones(8, 128), 4, num_workers=2, multiprocessing_context="fork"
            )
            for batch in loader:
                out, scales = cukiln.quant.per_token_cast(batch.cuda(), "e4m3", 128)
        print(out.float().mean().item())
        torch.cuda._sleep(50_000_000)
        kept = cukiln.quant.per_token_cast(batch.cuda(), "e4m3", 128)
    """)
    assert printed == "448.0"


def test_without_the_exchange_api_as_in_older_pytorch():
    printed = run_python("""
        import torch, cukiln
        torch.Tensor.__dlpack_c_exchange_api__ = None
        x = torch.ones(2, 128, device="cuda", requires_grad=True)
        with torch.cuda.stream(torch.cuda.Stream()):
            print(cukiln.quant.per_token_cast(x, "e4m3", 128)[0].float().mean().item())
    """)
    assert printed == "448.0"

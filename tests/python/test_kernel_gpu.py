"""Users' own templates on a GPU."""

import concurrent.futures
import ctypes
import json
import struct

import pytest
import torch

import cukiln
from support import assert_captures, run_python

pytestmark = pytest.mark.gpu

SOURCE = """
#include <cukiln/device/types.cuh>
template <class T, int kWidth>
__global__ void scale(const T* x, T* y, float factor) {
  const long at = blockIdx.x * kWidth + threadIdx.x;
  y[at] = T(float(x[at]) * factor);
}
struct Pair { int first; float second; double third; };
__constant__ int table[2];
__global__ void echo(double* out, signed char a, unsigned b, long c, unsigned long d, bool e, double f,
                     Pair g, const void* absent) {
  extern __shared__ double shared[];
  shared[8000] = table[1];
  const double all[] = {double(a), double(b), double(c), double(d), double(e), f,
                        g.first + g.second + g.third, double(absent == nullptr), shared[8000],
                        double(gridDim.y * blockDim.z)};
  for (int i = 0; i < 10; ++i) out[i] = all[i];
}
extern "C" __global__ void plain(float* out, int a, float b) { *out = a + b; }
"""


class Pair(ctypes.Structure):
    _fields_ = (("first", ctypes.c_int), ("second", ctypes.c_float), ("third", ctypes.c_double))


def load(*instantiation, runtime=None):
    return (runtime or cukiln.default_runtime()).kernel(
        cukiln.Template.from_string(SOURCE).specialize(*instantiation)
    )


def doubled(x):
    y = torch.empty_like(x)
    load("scale", x.dtype, 64).launch(len(x), 64, x, y, 2)
    return y


def values(dtype=torch.float32):
    return torch.randn(5, 64, dtype=dtype, device="cuda")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_pytorch_tensors(dtype):
    x = values(dtype).requires_grad_()
    assert torch.equal(doubled(x), x * 2)


def test_captured():
    assert_captures(doubled, (values(),), (values(),))


def test_from_a_new_thread():
    x = values()
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        assert torch.equal(thread.submit(doubled, x).result(), x * 2)


def test_cupy_alone_imports_no_pytorch():
    pytest.importorskip("cupy")
    printed = run_python(f"""
        import sys, cupy, cukiln
        source = cukiln.Template.from_string({SOURCE!r})
        scale = cukiln.default_runtime().kernel(source.specialize("scale", cupy.float32, 64))
        with cupy.cuda.Stream(non_blocking=True):
            x = cupy.asarray([3.0] * 64, dtype=cupy.float32)
            y = cupy.empty_like(x)
            scale.launch(1, 64, x, y, 0.5)
            print(y.get()[63], "torch" in sys.modules)
    """)
    assert printed == "1.5 False"


def test_a_cupy_array_passes_its_first_element_and_has_its_dtype_checked():
    cupy = pytest.importorskip("cupy")
    scale = load("scale", cupy.float32, 64)
    x = cupy.arange(128, dtype=cupy.float32).reshape(2, 64)
    y = cupy.zeros_like(x)
    scale.launch(1, 64, x[1], y[0], 2.0)
    scale.launch(0, 64, cupy.empty(0, cupy.float32), y[1], 2.0)
    assert y.tolist() == [list(range(128, 256, 2)), [0] * 64]
    with pytest.raises(cukiln.Error, match="has dtype f64; expected f32"):
        scale.launch(1, 64, x.astype(cupy.float64), y, 2.0)


def test_every_kind_of_parameter():
    echo = load("echo")
    out = torch.zeros(10, dtype=torch.float64, device="cuda")
    echo.set_variable("table", struct.pack("2i", 0, 42))
    arguments = (-128, 2**32 - 1, -(2**40), 2**63, True, 3, Pair(1, 0.5, 0.25), None)
    echo.launch((1, 2), [1, 1, 3], out, *arguments, shared_bytes=65536)
    assert out.tolist() == [-128, 2**32 - 1, -(2**40), 2**63, 1, 3, 1.75, 1, 42, 6]


def test_an_unmangled_kernel_takes_types_from_the_values():
    out = torch.zeros(1, device="cuda")
    load("plain").launch(1, 1, out, -2, 0.5)
    assert out.item() == -1.5


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x, y: (5, 64, x, y), "was given 2 arguments; expected 3"),
        (lambda x, y: (5, 64, x.half(), y, 1), r"argument 0 \(float const\*\).* has dtype f16; expected f32"),
        (lambda x, y: (5, 64, x.cpu(), y, 1), "argument 0 .* is on cpu; expected a CUDA device"),
        (lambda x, y: (5, 64, [1.0], y, 1), r"argument 0 .* is \[1.0\] \(list\); expected a CUDA tensor"),
        (lambda x, y: (5, 64, x, y, "1"), "argument 2 .* is '1' .*expected a number"),
        (lambda x, y: (5.0, 64, x, y, 1), r"grid is 5.0 \(float\); expected an int"),
        (lambda x, y: (-5, 64, x, y, 1), "grid -5x1x1.*each size must be from 0"),
    ],
)
def test_a_wrong_argument_is_named_and_nothing_runs(make, message):
    y = torch.zeros(5, 64, device="cuda")
    with pytest.raises(cukiln.ArgumentError, match=message):
        load("scale", torch.float32, 64).launch(*make(values(), y))
    assert not y.any()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"shared": 1}, "a keyword is 'shared' .*expected shared_bytes"),
        ({"shared_bytes": 1.0}, "shared_bytes is 1.0 .*expected an int"),
        ({"pdl": "no"}, "pdl is 'no' .*expected True or False"),
        ({"stream": "main"}, "stream is 'main' .*expected a stream"),
    ],
)
def test_a_wrong_keyword_is_named(keywords, message):
    with pytest.raises(cukiln.ArgumentError, match=message):
        load("plain").launch(1, 1, None, 1, 1.0, **keywords)


def test_every_keyword():
    x, y, side = values(), values(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    scale = load("scale", torch.float32, 64)
    scale.launch(5, 64, x, y, 2, stream=side, shared_bytes=16, cluster=None, pdl=False, cooperative=True)
    side.synchronize()
    assert torch.equal(y, x * 2)


def test_an_integer_that_does_not_fit_is_refused():
    with pytest.raises(
        cukiln.ArgumentError, match=r"argument 1 .* is 128 .*expected an integer from -128 to 127"
    ):
        load("echo").launch(1, 1, None, 128, 0, 0, 0, True, 0.0, Pair(), None)


def test_a_tensor_map_has_the_drivers_size():
    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("needs sm_90")
    assert len(cukiln.tensor_map(values(), [4, 32], swizzle_bytes=128)) == 128


def test_a_bundle_serves_a_frozen_runtime(tmp_path):
    (tmp_path / "scale.cu").write_text(SOURCE)
    source = cukiln.Template.from_file(tmp_path / "scale.cu")
    arch = cukiln.default_runtime().compile(source.specialize("plain")).arch
    manifest = {"archs": [arch], "kernels": [{"source": "scale.cu", "kernel": "scale<float, 64>"}]}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    cukiln.default_runtime().precompile(tmp_path / "manifest.json", bundle=tmp_path / "kernels.bundle")

    serving = cukiln.Runtime(cache_dir="")
    assert serving.preload(tmp_path / "kernels.bundle") == {"loaded": 1, "stale": []}
    serving.freeze(forbid_loads=True)
    x, y = values(), values()
    serving.try_kernel(source.specialize("scale", torch.float32, 64)).launch(5, 64, x, y, 3)
    assert torch.equal(y, x * 3)
    with pytest.raises(cukiln.FrozenError):
        serving.kernel(source.specialize("scale", torch.float32, 32))
    assert (serving.counters()["compiles"], serving.counters()["loads"]) == (0, 1)


def test_a_graph_outlives_its_runtime():
    x, y = values(), values()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        load("scale", torch.float32, 64, runtime=cukiln.Runtime()).launch(5, 64, x, y, 4)
    graph.replay()
    assert torch.equal(y, x * 4)

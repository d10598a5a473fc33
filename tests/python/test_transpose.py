import pytest
import torch
from torch._subclasses import FakeTensorMode

from cukiln.transpose import batched_transpose, transpose
from support import assert_compiles, assert_same


def test_shapes_and_refusals_need_no_gpu():
    with FakeTensorMode():
        x = torch.empty(2, 3, 5, device="cuda")
        assert batched_transpose(x).shape == (2, 5, 3)
        with pytest.raises(AssertionError, match="expected rank 2"):
            transpose(x)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.bfloat16, torch.float32, torch.int64])
def test_any_view_with_a_unit_last_stride(dtype):
    x = torch.randint(256, (3, 1001, 1024 * dtype.itemsize), dtype=torch.uint8, device="cuda").view(dtype)
    for view in (x, x[:, :992], x[::2, 1::3, 5:700], x[:1].expand(4, -1, -1), x.transpose(0, 1), x[:, :0]):
        assert_same(batched_transpose(view), view.mT)
        assert_same(transpose(view[0]), view[0].T)


@pytest.mark.gpu
def test_refuses_a_strided_last_axis():
    with pytest.raises(AssertionError, match="x has strides"):
        transpose(torch.zeros(8, 8, device="cuda")[:, ::2])


@pytest.mark.gpu
def test_writes_to_out_and_compiles():
    x, out = torch.randn(70, 50, device="cuda"), torch.empty(50, 70, device="cuda")
    assert transpose(x, out=out) is out
    assert_same(out, x.T)
    assert_compiles(transpose, (x,), (torch.randn(33, 90, device="cuda"),))

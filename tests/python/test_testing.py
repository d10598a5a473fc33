"""The comparison helpers must be able to fail."""

import pytest
import torch

from cukiln import testing
from cukiln.testing import bench, generator

X = torch.arange(6.0).view(2, 3)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (X.double(), "dtypes differ"),
        (X.view(3, 2), "shapes differ"),
        (X.t().contiguous().t(), "strides differ"),
        (X.to("meta"), "devices differ"),
        (
            torch.where(X == 0, -0.0, X),
            r"1 of 6 elements differ, first at \[\(0, 0\)\]: \[0.0\] and \[-0.0\]",
        ),
    ],
)
def test_assert_equal_says_what_differs(other, message):
    with pytest.raises(AssertionError, match=message):
        testing.assert_equal(X, other)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.bool])
@pytest.mark.parametrize("shape", [(), (0, 3), (4, 1), (2, 3)])
def test_assert_equal_takes_any_tensor(shape, dtype):
    nans = torch.full(shape, torch.nan).to(dtype)
    testing.assert_equal(nans, nans.clone())
    if nans.numel():
        with pytest.raises(AssertionError, match="elements differ"):
            testing.assert_equal(nans, torch.zeros(shape).to(dtype))


def test_assert_equal_can_ignore_properties():
    testing.assert_equal(X, X.t().contiguous().t(), check_stride=False)
    testing.assert_equal(X, X.view(torch.uint8), check_dtype=False, check_shape=False, check_stride=False)


def test_calc_diff():
    assert [float(testing.calc_diff(X, X * factor)) for factor in (1, 0, -1, 2)] == [0, 1, 2, 0.2]
    assert testing.calc_diff(X * 0, X * 0) == 0
    assert testing.calc_diff(X, X * torch.nan).isnan()


def test_check_bias():
    x = torch.randn(10_000)
    testing.check_bias(x.round(), x)
    with pytest.raises(AssertionError, match="rounded down"):
        testing.check_bias(x.floor(), x)


def test_count_bytes():
    assert testing.count_bytes(X, None, [X.bfloat16(), (X.char(), None)]) == 42


def test_clear_unused_sf_leaves_its_input_alone():
    words = torch.full((2, 2), -1, dtype=torch.int32)
    assert testing.clear_unused_sf(words, 576, 128).tolist() == [[255] * 5 + [0] * 3] * 2
    assert (words == -1).all()


def test_grids(monkeypatch):
    monkeypatch.delenv("TK_FULL_TEST", raising=False)
    assert generator.generate_num_tokens(128) == [4096, 8064]
    assert generator.generate_hidden_sizes(128) == [2048, 2560, 3072, 4096, 6144, 7168]
    assert {(case["num_experts"], case["num_ep_ranks"]) for case in generator.generate_moe_params()} == {
        (9, 8),
        (32, 8),
        (4, 64),
    }
    monkeypatch.setenv("TK_FULL_TEST", "1")
    assert generator.generate_num_tokens() == [0, 4001, 8001]
    assert generator.generate_num_tokens(is_benchmark=True) == [4001, 8001]


def test_labels():
    case = {"dtype": torch.bfloat16, "block": (1, 128), "clamp": None}
    assert bench.make_param_id(case) == "dtype=bf16-block=1x128-clamp=None"
    assert bench.make_param_id({}) == "default"
    assert bench.make_param_key({"hidden": 576, "clamp": None, "fmt": "e4m3"}) == "hidden=576,fmt=e4m3"

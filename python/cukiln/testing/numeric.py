"""Comparing tensors."""

from typing import Any

import torch


def _element_bytes(tensor: torch.Tensor) -> torch.Tensor:
    packed = tensor.detach().clone(memory_format=torch.contiguous_format)
    return packed.as_strided((packed.numel(), 1), (1, 1)).view(torch.uint8)


def assert_equal(
    x: torch.Tensor,
    y: torch.Tensor,
    check_dtype: bool = True,
    check_shape: bool = True,
    check_stride: bool = True,
) -> None:
    """Requires the same bytes on the same device, so -0 differs from +0 and a NaN equals itself."""
    properties = [
        ("devices", True, x.device, y.device),
        ("dtypes", check_dtype, x.dtype, y.dtype),
        ("shapes", check_shape, tuple(x.shape), tuple(y.shape)),
        ("strides", check_stride and x.numel() > 0, x.stride(), y.stride()),
        ("sizes in bytes", True, count_bytes(x), count_bytes(y)),
    ]
    for name, checked, left, right in properties:
        if checked and left != right:
            raise AssertionError(f"the {name} differ: {left} and {right}")
    x_bytes = _element_bytes(x)
    y_bytes = _element_bytes(y).view_as(x_bytes)
    if torch.equal(x_bytes, y_bytes):
        return
    places = (x_bytes != y_bytes).any(dim=1).nonzero().flatten()
    first = places[:5]
    indices = [tuple(map(int, torch.unravel_index(place, x.shape))) for place in first] if x.dim() else [()]
    left_values, right_values = (data[first].view(x.dtype).flatten().tolist() for data in (x_bytes, y_bytes))
    raise AssertionError(
        f"{len(places)} of {x.numel()} elements differ, first at {indices}: {left_values} and {right_values}"
    )


def calc_diff(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """1 - 2Σxy / Σ(x² + y²) in fp64: 0 for equal tensors, and for two that are all zeros."""
    x, y = x.double(), y.double()
    energy = (x.square() + y.square()).sum()
    return torch.where(energy == 0, 0.0, (x - y).square().sum() / energy)


def check_bias(x: torch.Tensor, ref_x: torch.Tensor) -> None:
    """Requires that `x` is below `ref_x` about as often as above: within 10/√n of half the time."""
    if x.numel() == 0:
        return
    share = (int((x < ref_x).sum()) + int((x == ref_x).sum()) / 2) / x.numel()
    tolerance = 10 * x.numel() ** -0.5
    if abs(share - 0.5) >= tolerance:
        raise AssertionError(f"{share:.4f} of the values were rounded down; expected 0.5 ± {tolerance:.4f}")


def count_bytes(*tensors: Any) -> int:
    """The bytes of all elements, through nested lists and tuples. None counts as nothing."""
    return sum(
        count_bytes(*item) if isinstance(item, list | tuple) else item.numel() * item.element_size()
        for item in tensors
        if item is not None
    )

"""The quantiser and its inverse for e5m6."""

from torch import Tensor

from cukiln.quant.types import QuantTensor
from cukiln.torch._formats import lay_out_scales
from cukiln.torch.cast import cast_back, quantise


def cast_to_e5m6(
    x: Tensor,
    num_per_channels: int,
    use_tma_aligned_col_major_sf: bool = False,
    round_sf: bool = False,
    use_packed_ue8m0: bool = False,
) -> QuantTensor:
    data, scales = quantise(x.float(), "e5m6", (1, num_per_channels), round_sf)
    return data, lay_out_scales(scales, use_tma_aligned_col_major_sf, use_packed_ue8m0)


def cast_back_from_e5m6(x: QuantTensor, fmt: str, x_block_size: tuple[int, int]) -> Tensor:
    return cast_back(x, fmt, x_block_size)

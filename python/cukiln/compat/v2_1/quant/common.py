"""How scales are stored, for the release's own references."""

from typing import NamedTuple

import torch

from cukiln.quant.common import unpack_from_e2m1fn_x2

__all__ = [
    "BaseCastConfig",
    "get_packed_ue8m0_pack_factor",
    "get_packed_ue8m0_torch_dtype",
    "unpack_from_e2m1fn_x2",
]


class BaseCastConfig(NamedTuple):
    dtype: torch.dtype
    sf_block: tuple[int, int]
    use_packed_ue8m0: bool = False

    @property
    def sf_col_pack(self) -> bool:
        """Whether a word holds the scales of four blocks of tokens."""
        return self.use_packed_ue8m0 and self.sf_block[1] == 1


def get_packed_ue8m0_pack_factor() -> int:
    return 4


def get_packed_ue8m0_torch_dtype() -> torch.dtype:
    return torch.int32

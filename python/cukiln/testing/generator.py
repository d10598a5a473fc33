"""Sizes and inputs for tests. TK_FULL_TEST=1 widens the grids."""

import itertools
import os
import random
from collections.abc import Iterator

import torch

from cukiln import utils
from cukiln.config import get_device_num_sms

_E5M6_MAX = 65024.0


def _is_full_test() -> bool:
    return os.environ.get("TK_FULL_TEST", "").lower() in ("1", "true")


def generate_num_tokens(alignment: int = 1, is_benchmark: bool = False) -> list[int]:
    counts = (0, 4001, 8001) if _is_full_test() and not is_benchmark else (4001, 8001)
    return [utils.align(count, alignment) for count in counts]


def generate_hidden_sizes(align: int = 64) -> list[int]:
    return [hidden for hidden in (576, 2048, 2560, 3072, 4096, 6144, 7168) if hidden % align == 0]


def generate_num_sms() -> list[int]:
    """SM budgets. The whole device comes last, so that a sweep leaves the default in force."""
    available = get_device_num_sms()
    return [1] * _is_full_test() + [max(available - 20, 1), available]


def generate_moe_params(is_benchmark: bool = False) -> Iterator[dict[str, int]]:
    """Routing cases, for `generate_topk_idx`. `num_experts` is the count on one rank."""
    names = ("num_send_tokens", "num_topk", "num_experts", "num_ep_ranks")
    grid = [(2, 6, 8, 9), (72, 256), (8, 64)]
    if _is_full_test():
        grid = [(2, 6, 8, 9, 1, 7), (72, 256, 288, 384), (8, 64, 1, 72, 256)]
        if not is_benchmark:
            yield dict(zip(names, (0, 1, 1, 1), strict=True))
    for topk, experts, ranks in itertools.product(*grid):
        if experts % ranks == 0:
            yield dict(zip(names, (4001, topk, experts // ranks, ranks), strict=True))


def generate_topk_idx(params: dict[str, int]) -> torch.Tensor:
    """What rank 0 receives when every rank's tokens pick experts uniformly. Other ranks' experts are -1."""
    local, ranks = params["num_experts"], params["num_ep_ranks"]
    scores = torch.rand(params["num_send_tokens"] * ranks, local * ranks, device="cuda")
    picked = scores.topk(params["num_topk"], sorted=False).indices
    is_local = picked < local
    return picked.where(is_local, -1)[is_local.any(dim=1)]


def generate_e5m6_inputs(
    num_tokens: int, hidden: int, dtype: torch.dtype
) -> Iterator[tuple[torch.Tensor, bool]]:
    """Normal data, then constant matrices at the edges of E5M6's subnormals, which are marked True."""
    normal = torch.randn(num_tokens, hidden, dtype=dtype, device="cuda")
    yield normal, False
    for edge in (2.0**-20, 63 * 2.0**-20, 2.0**-14):
        constant = torch.full_like(normal, edge)
        # Makes every row's scale 1.
        constant[:, -1] = _E5M6_MAX
        yield constant, True


def generate_rand_float(shape: tuple[int, ...]) -> torch.Tensor:
    """Normal fp32 data times one power of two from 2⁻¹¹⁰ to 2¹²⁶, kept within an eighth of fp32's range."""
    limit = torch.finfo(torch.float32).max / 8
    return (
        torch.randn(shape, dtype=torch.float32, device="cuda")
        .mul_(2.0 ** random.randint(-110, 126))
        .clamp_(-limit, limit)
    )

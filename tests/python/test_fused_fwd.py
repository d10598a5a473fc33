"""`fused_fwd` gives the bits of the convolution followed by an unsplit `fwd`."""

from itertools import accumulate

import pytest
import torch

from cukiln import conv, gdn, kda
from gradients import bf16, fp32
from support import assert_same

pytestmark = pytest.mark.gpu
LENGTHS = [0, 1, 2, 3, 4, 15, 16, 17, 0, 33, 300, 61]
D = 128


def integers(values):
    return torch.tensor(values, device="cuda", dtype=torch.int32)


def layer_inputs(rule, key_heads, heads, batch, tokens):
    gates = (heads, D) if rule is kda else (heads,)
    x = bf16(batch, tokens, (2 * key_heads + heads) * D)
    rest = {"g": bf16(batch, tokens, *gates), "beta": bf16(batch, tokens, heads), "dt_bias": fp32(*gates) - 4}
    return x, rest | {"scale": None}


def split(x, key_heads):
    heads = x.unflatten(2, (-1, D))
    return heads[:, :, :key_heads], heads[:, :, key_heads : 2 * key_heads], heads[:, :, 2 * key_heads :]


@pytest.mark.parametrize(
    ("rule", "key_heads", "heads", "options"),
    [
        (kda, 16, 16, {"lower_bound": -5.0}),
        (kda, 2, 2, {"allow_neg_eigval": True}),
        (gdn, 2, 4, {}),
        (gdn, 2, 2, {"allow_neg_eigval": True}),
    ],
)
def test_a_packed_batch_with_pools(rule, key_heads, heads, options):
    x, rest = layer_inputs(rule, key_heads, heads, 1, sum(LENGTHS))
    # With a doubled beta, these tokens take the precise path.
    rest["beta"][:, ::40] = 8
    # The first token of the longest sequence follows this one.
    x[0, sum(LENGTHS[:-2]) - 1, 5] = torch.nan
    weight, bias, slots = fp32(x.shape[2], 4), fp32(x.shape[2]), integers([*range(len(LENGTHS), 0, -1)])
    slots[4] = 0
    sequences = {
        "cu_seqlens": integers([0, *accumulate(LENGTHS)]),
        "state_indices": slots,
        "initial_state_indices": torch.where(slots % 3 == 0, -1, slots),
        "padding_slot": 0,
    }
    pools = bf16(len(slots) + 1, 5, x.shape[2]).mT, fp32(len(slots) + 1, heads, D, D)
    conv_pool, state_pool = (pool.clone() for pool in pools)
    rest |= options | sequences

    mixed, _ = conv.causal_fwd(x, weight, bias, "silu", state_pool=conv_pool, **sequences)
    expected = bf16(1, sum(LENGTHS), heads, D)
    rule.fwd(*split(mixed, key_heads), out=expected, state_pool=state_pool, piece_tokens=0, **rest)
    out = rule.fused_fwd(
        *split(x, key_heads),
        conv_weight=weight,
        conv_bias=bias,
        conv_pool=pools[0],
        state_pool=pools[1],
        **rest,
    )
    assert out[0, -sum(LENGTHS[-2:]) :].isfinite().all()
    assert_same(
        [y.nan_to_num() for y in (out, *pools)], [y.nan_to_num() for y in (expected, conv_pool, state_pool)]
    )


def test_a_batch_of_new_sequences():
    x, rest = layer_inputs(kda, 32, 32, 5, 200)
    weight, expected = bf16(x.shape[2], 4), bf16(5, 200, 32, D)
    mixed, _ = conv.causal_fwd(x, weight, None, "silu")
    kda.fwd(*split(mixed, 32), out=expected, **rest)
    assert_same(kda.fused_fwd(*split(x, 32), conv_weight=weight, **rest), expected)


def test_the_output_may_not_replace_v_whose_earlier_tokens_are_read_again():
    x, rest = layer_inputs(kda, 1, 1, 1, 40)
    q, k, v = (part.contiguous() for part in split(x, 1))
    with pytest.raises(ValueError, match="shares memory"):
        kda.fused_fwd(q, k, v, conv_weight=bf16(3 * D, 4), out=v, **rest)


def test_a_filter_of_other_channels_is_refused():
    x, rest = layer_inputs(kda, 1, 1, 1, 40)
    with pytest.raises(ValueError, match="conv_weight has 128 rows; expected 384"):
        kda.fused_fwd(*split(x, 1), conv_weight=bf16(D, 4), **rest)

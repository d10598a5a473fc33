"""Trains a small language model with hyper-connections and an engram gate, twice.

One run uses cuKiln's layers and the other their PyTorch references. Both start from the same weights and see
the same batches, so their losses should stay together.

    python samples/training/train.py [--steps 100]
"""

import argparse
import copy
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

import cukiln
from cukiln.modeling import engram, mhc
from cukiln.torch import engram as engram_references
from cukiln.torch import mhc as mhc_references

VOCABULARY, HIDDEN, STREAMS, DEPTH = 64, 256, 4, 2
TABLE_SIZES = [[[1021, 1031], [1033, 1039]]]


@dataclass(frozen=True)
class Layers:
    expand: Callable[..., Any]
    pre: Callable[..., Any]
    post: Callable[..., Any]
    head: Callable[..., Any]
    hash: Callable[..., Any]
    gate: Callable[..., Any]


KERNELS = Layers(
    mhc.expand_from_embedding,
    mhc.mhc_pre,
    mhc.mhc_post,
    mhc.mhc_head,
    cukiln.engram.engram_hash,
    engram.engram_gate,
)
REFERENCES = Layers(
    mhc_references.expand_to_mhc_ref,
    mhc_references.mhc_pre_ref,
    mhc_references.mhc_post_ref,
    mhc_references.mhc_head_ref,
    engram_references.engram_hash_ref,
    engram_references.engram_gate_ref,
)


def mix_parameters(channels: int, groups: int) -> nn.ParameterList:
    """fn, scale and base."""
    fn = torch.randn(channels, STREAMS * HIDDEN) / (STREAMS * HIDDEN) ** 0.5
    return nn.ParameterList([fn, torch.full((groups,), 0.1), torch.zeros(channels)])


class Engram(nn.Module):
    multipliers: Tensor
    sizes: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("multipliers", torch.randint(1, 100_000, (1, 3)))
        self.register_buffer("sizes", torch.tensor(TABLE_SIZES, dtype=torch.int32))
        self.table = nn.Embedding(int(self.sizes.sum()), HIDDEN // self.sizes.numel())
        self.keys_and_value = nn.Linear(HIDDEN, (STREAMS + 1) * HIDDEN)
        self.gains = nn.Parameter(torch.ones(2, STREAMS, HIDDEN))

    def forward(self, layers: Layers, residual: Tensor, tokens: Tensor) -> Tensor:
        ngrams = nn.functional.pad(tokens, (2, 0)).unfold(1, 3, 1).flip(-1).reshape(-1, 3).int()
        rows = layers.hash(ngrams, self.multipliers, self.sizes, engram_references.make_offsets(self.sizes))[
            0
        ]
        projected = (
            self.keys_and_value(self.table(rows).flatten(1))
            .bfloat16()
            .view(*tokens.shape, STREAMS + 1, HIDDEN)
        )
        # The keys and the value are slices of one tensor, which the gate reads in place.
        return layers.gate(
            residual, projected[..., :-1, :], projected[..., -1, :], *self.gains.bfloat16(), 1e-6, 1e-6
        )


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mix = mix_parameters(STREAMS * (STREAMS + 2), 3)
        self.mlp = nn.Sequential(
            nn.RMSNorm(HIDDEN), nn.Linear(HIDDEN, 2 * HIDDEN), nn.GELU(), nn.Linear(2 * HIDDEN, HIDDEN)
        )

    def forward(self, layers: Layers, residual: Tensor) -> Tensor:
        layer_input, mixes = layers.pre(residual, *self.mix, post_mult_value=2.0)
        return layers.post(self.mlp(layer_input.float()).bfloat16(), residual, *mixes)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, HIDDEN)
        self.engram = Engram()
        self.blocks = nn.ModuleList(Block() for _ in range(DEPTH))
        self.head_mix = mix_parameters(STREAMS, 1)
        self.head = nn.Sequential(nn.RMSNorm(HIDDEN), nn.Linear(HIDDEN, VOCABULARY))

    def forward(self, layers: Layers, tokens: Tensor) -> Tensor:
        residual = self.engram(layers, layers.expand(self.embedding(tokens).bfloat16(), STREAMS), tokens)
        for block in self.blocks:
            residual = block(layers, residual)
        return self.head(layers.head(residual, *self.head_mix).float())


def make_batches(count: int) -> Tensor:
    """Each token follows from the two before it, with some noise, so only the n-grams can predict it."""
    rule = torch.randint(VOCABULARY, (VOCABULARY, VOCABULARY))
    tokens = torch.randint(VOCABULARY, (count, 16, 65))
    for place in range(2, tokens.shape[-1]):
        follows = torch.rand(tokens.shape[:-1]) < 0.9
        tokens[..., place] = rule[tokens[..., place - 2], tokens[..., place - 1]].where(
            follows, tokens[..., place]
        )
    return tokens


def train(model: Model, layers: Layers, batches: Tensor) -> list[float]:
    optimiser = torch.optim.AdamW(model.parameters(), lr=3e-3)
    losses = []
    for batch in batches:
        loss = nn.functional.cross_entropy(model(layers, batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=100)
    steps = parser.parse_args().steps
    if not cukiln.has_gpu():
        parser.exit(1, "This sample needs a GPU.\n")
    torch.manual_seed(0)
    model, batches = Model().cuda(), make_batches(steps).cuda()
    ours, theirs = (train(copy.deepcopy(model), layers, batches) for layers in (KERNELS, REFERENCES))
    print("step  cuKiln  reference")
    for step in sorted({*range(0, steps, 10), steps - 1}):
        print(f"{step + 1:4}  {ours[step]:6.4f}  {theirs[step]:9.4f}")
    gaps = [abs(mine / reference - 1) for mine, reference in zip(ours, theirs, strict=True)]
    print(f"largest relative gap: {max(gaps):.2%}")
    return 0 if all(gap < 0.02 for gap in gaps) else 1


if __name__ == "__main__":
    sys.exit(main())

"""The product of the gate's two gains."""

from torch import Tensor

from cukiln import Operation

_fused_weight = Operation("engram.fused_weight")


def fused_weight(
    weight_hidden: Tensor, weight_embed: Tensor, *, out: Tensor | None = None, stream: object = None
) -> Tensor:
    """The fp32 product of the two bf16 RMSNorm gains, each (streams, hidden)."""
    return _fused_weight(
        weight_hidden=weight_hidden, weight_embed=weight_embed, weight_fused=out, stream=stream
    )[0]

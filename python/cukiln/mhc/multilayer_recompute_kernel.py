"""Recomputation of the residual through several sublayers."""

from collections.abc import Sequence

from torch import Tensor

from cukiln import ArgumentError, Operation
from cukiln._streams import destination, leading_shape, packed, rows

_recompute = Operation("mhc.multilayer_recompute")


def mhc_multilayer_recompute(
    initial_residual: Tensor,
    pre_mix_list: Sequence[Tensor],
    layer_output_list: Sequence[Tensor],
    post_mix_list: Sequence[Tensor],
    comb_mix_list: Sequence[Tensor],
    layer_input_list: Sequence[Tensor],
    residual_list: Sequence[Tensor],
) -> None:
    """Overwrites the last two lists with each sublayer's input and the residual after it.

    The last sublayer may have no output yet: it is then in `pre_mix_list` and `layer_input_list` only.
    """
    leading = leading_shape("initial_residual", initial_residual, "streams", "hidden")
    streams, hidden = initial_residual.shape[-2:]

    def inputs(name: str, tensors: Sequence[Tensor], *trailing: int) -> list[Tensor]:
        return [packed(f"{name}[{i}]", tensor, leading, *trailing) for i, tensor in enumerate(tensors)]

    def outputs(name: str, tensors: Sequence[Tensor], *trailing: int) -> list[Tensor | None]:
        return [destination(f"{name}[{i}]", tensor, leading, *trailing) for i, tensor in enumerate(tensors)]

    if not layer_input_list or len(residual_list) != len(layer_output_list):
        raise ArgumentError(
            f"layer_input_list holds {len(layer_input_list)} tensors and residual_list {len(residual_list)}; "
            f"expected {max(len(pre_mix_list), 1)} and {len(layer_output_list)}"
        )
    _recompute(
        initial_residual=rows("initial_residual", initial_residual, leading, streams, hidden),
        pre_mix_list=[mix.squeeze(-1) for mix in inputs("pre_mix_list", pre_mix_list, streams, 1)],
        layer_output_list=inputs("layer_output_list", layer_output_list, hidden),
        post_mix_list=[mix.squeeze(-1) for mix in inputs("post_mix_list", post_mix_list, streams, 1)],
        comb_mix_list=inputs("comb_mix_list", comb_mix_list, streams, streams),
        layer_input_list=outputs("layer_input_list", layer_input_list, hidden),
        residual_list=outputs("residual_list", residual_list, streams, hidden),
    )

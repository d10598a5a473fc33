"""The step after a sublayer and its gradients, without autograd."""

from torch import Tensor

from cukiln import Operation
from cukiln._streams import destination, leading_shape, packed, rows, shaped
from cukiln.mhc._attached import publish

_forward = Operation("mhc.post_fwd")
_backward = Operation("mhc.post_bwd")


def post_inputs(
    x: Tensor, residual: Tensor, post_layer_mix: Tensor, comb_res_mix: Tensor
) -> dict[str, Tensor]:
    """These tensors as the operations take them."""
    leading = leading_shape("residual", residual, "streams", "hidden")
    streams, hidden = residual.shape[-2:]
    return {
        "x": rows("x", x, leading, hidden),
        "residual": rows("residual", residual, leading, streams, hidden),
        "post_mix": packed("post_layer_mix", post_layer_mix, leading, streams, 1).squeeze(-1),
        "comb_mix": packed("comb_res_mix", comb_res_mix, leading, streams, streams),
    }


def mhc_post_fwd(
    x: Tensor, residual: Tensor, post_layer_mix: Tensor, comb_res_mix: Tensor, out: Tensor | None = None
) -> Tensor:
    """Mixes the streams (..., streams, hidden), and adds the sublayer's output `x` to each."""
    inputs = post_inputs(x, residual, post_layer_mix, comb_res_mix)
    (result,) = _forward(**inputs, out=destination("out", out, residual.shape[:-2], *residual.shape[-2:]))
    return shaped(result, residual.shape)


def mhc_post_bwd(
    x: Tensor,
    residual: Tensor,
    post_layer_mix: Tensor,
    comb_res_mix: Tensor,
    d_o: Tensor,
    fuse_grad_acc: bool = True,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of the first four arguments.

    With `fuse_grad_acc`, the residual's is also attached to its storage as `grad_from_mhc_post`.
    """
    inputs = post_inputs(x, residual, post_layer_mix, comb_res_mix)
    grad_out = rows("d_o", d_o, residual.shape[:-2], *residual.shape[-2:])
    grad_x, grad_residual, grad_post, grad_comb = _backward(**inputs, grad_out=grad_out)
    if fuse_grad_acc:
        publish(residual, grad_residual)
    return (
        shaped(grad_x, x.shape),
        shaped(grad_residual, residual.shape),
        shaped(grad_post, post_layer_mix.shape),
        shaped(grad_comb, comb_res_mix.shape),
    )

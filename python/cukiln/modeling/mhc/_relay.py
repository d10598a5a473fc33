"""Sums a residual's three gradients in one buffer, with no pass of their own over memory.

The projection, the collapse and the step after the sublayer all read the residual. Each of the first two has
a second output, a link: a tensor of the residual's shape with no memory. The next reader sends its gradient
to the link in place of the residual, so the buffer travels along ordinary autograd edges, and each backward
adds to it in place. No state outlives a backward pass, and autograd adds other readers' gradients as usual.

The relay finds its way from one function to the next as an attribute of the logits and mixes between them.
"""

import weakref

import torch
from torch import Tensor

_ATTRIBUTE = "_cukiln_relay"


class Relay:
    def __init__(self, residual: Tensor, link: Tensor) -> None:
        self._residual = weakref.ref(residual)
        self.link: Tensor | None = link

    def take_link(self, residual: Tensor) -> Tensor | None:
        """Each link is given out once, so whoever receives its gradient is the only owner."""
        if self._residual() is not residual or not torch.is_grad_enabled():
            return None
        link, self.link = self.link, None
        return link


def can_relay(residual: Tensor) -> bool:
    return not torch.compiler.is_compiling() and torch.is_grad_enabled() and residual.requires_grad


def new_link(residual: Tensor) -> Tensor:
    return residual.new_empty_strided(residual.shape, (0,) * residual.dim())


def hand_on(relay: Relay | None, *carriers: Tensor) -> None:
    for carrier in carriers if relay else ():
        setattr(carrier, _ATTRIBUTE, relay)


def take_relay(carrier: Tensor) -> Relay | None:
    """Removes it, because a saved tensor that led to a later node would keep the graph alive for ever."""
    if torch.compiler.is_compiling():
        return None
    relay: Relay | None = getattr(carrier, "__dict__", {}).pop(_ATTRIBUTE, None)
    return relay

"""The two directions of the expansion into streams, as callables of (source, destination)."""

from collections.abc import Callable

from torch import Tensor

from cukiln import ArgumentError, Operation

expand_fwd = Operation("mhc.expand_fwd")
expand_bwd = Operation("mhc.expand_bwd")


def _check_streams(streams: Tensor, hidden: int, mhc_mult: int) -> None:
    if streams.shape[1:] != (mhc_mult, hidden):
        raise ArgumentError(
            f"the streams have shape {tuple(streams.shape)}; expected (tokens, {mhc_mult}, {hidden})"
        )


def expand_to_mhc_fwd_tl(hidden: int, mhc_mult: int) -> Callable[[Tensor, Tensor], None]:
    """Copies (tokens, hidden) into every stream of (tokens, mhc_mult, hidden)."""

    def run(source: Tensor, destination: Tensor) -> None:
        _check_streams(destination, hidden, mhc_mult)
        expand_fwd(x=source, mhc_mult=mhc_mult, out=destination)

    return run


def expand_to_mhc_bwd_tl(hidden: int, mhc_mult: int) -> Callable[[Tensor, Tensor], None]:
    """Sums the streams of (tokens, mhc_mult, hidden) into (tokens, hidden)."""

    def run(source: Tensor, destination: Tensor) -> None:
        _check_streams(source, hidden, mhc_mult)
        expand_bwd(grad_out=source, grad_x=destination)

    return run

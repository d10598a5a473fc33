"""What the wrappers do to their arguments."""

from typing import Any

from cukiln import ArgumentError

OutPair = tuple[Any, Any] | None


def out_pair(out: OutPair) -> tuple[Any, Any]:
    """Either item may be None."""
    if out is None:
        return None, None
    if not isinstance(out, tuple | list) or len(out) != 2:
        raise ArgumentError(f"out is {type(out).__name__}; expected None or a pair")
    return out[0], out[1]

"""Casts to and from the block-scaled formats."""

from cukiln.quant.per_token import per_token_cast

__all__ = ["per_token_cast"]

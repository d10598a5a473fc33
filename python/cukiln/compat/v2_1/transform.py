"""Rotary position embedding."""

from cukiln._operations.rope import apply_rotary

__all__ = ["apply_rotary"]

"""Lets one of transformers' dynamic cache layers grow in place, and be read as pages."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

PAGE_TOKENS = 64


class Pages:
    """Rows of (batch, room, heads, key and value). The layer's keys and values are views of those in use.

    Whatever else changes the layer gives it other tensors, and the next step then starts from those.
    """

    def __init__(self, keys: Tensor, values: Tensor) -> None:
        batch, heads, self.length, self.key_size = keys.shape
        count = self.length // PAGE_TOKENS + 2
        self.rows = keys.new_empty(batch, count * PAGE_TOKENS, heads, self.key_size + values.shape[3])
        self.table = torch.arange(batch * count, dtype=torch.int32, device=keys.device).view(batch, count)
        # A row for each length to come spares every step a launch.
        lengths = torch.arange(self.length, self.rows.shape[1] + 1, dtype=torch.int32, device=keys.device)
        self._lengths = lengths[:, None].repeat(1, batch)
        for view, held in zip(self._views(), (keys, values), strict=True):
            view.copy_(held)
        self.views = self._views()

    @classmethod
    def append(cls, layer: Any, key: Tensor, value: Tensor) -> Pages:
        """Adds one token to each sequence. Both are (batch, heads, size)."""
        pages = getattr(layer, "_cukiln_pages", None)
        if pages is None or not pages._can_extend(layer):
            pages = layer._cukiln_pages = cls(layer.keys, layer.values)
        torch.cat([key, value], 2, out=pages.rows[:, pages.length])
        pages.length += 1
        layer.keys, layer.values = pages.views = pages._views()
        return pages

    def by_page(self) -> Tensor:
        return self.rows.view(-1, PAGE_TOKENS, *self.rows.shape[2:])

    def lengths(self) -> Tensor:
        return self._lengths[self.length - self.rows.shape[1] - 1]

    def _can_extend(self, layer: Any) -> bool:
        is_current = layer.keys is self.views[0] and layer.values is self.views[1]
        is_writable = torch.is_inference_mode_enabled() or not self.rows.is_inference()
        return is_current and is_writable and self.length < self.rows.shape[1]

    def _views(self) -> tuple[Tensor, Tensor]:
        used = self.rows[:, : self.length].transpose(1, 2)
        return used[..., : self.key_size], used[..., self.key_size :]

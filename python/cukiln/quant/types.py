import torch

QuantTensor = tuple[torch.Tensor, torch.Tensor]
"""Quantised values and their scales."""

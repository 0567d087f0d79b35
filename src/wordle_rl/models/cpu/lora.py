"""A LoRA layer's forward pass in three products. PEFT's also scales and adds in passes of their own."""

from typing import Any

import torch
from torch.nn.functional import linear


def is_plain_lora(layer: Any) -> bool:
    """Return whether `layer` is PEFT's linear LoRA layer with one active adapter, and no dropout, bias or variant."""
    # Compared by name, so that a model without adapters does not import PEFT.
    if (type(layer).__module__, type(layer).__name__) != ("peft.tuners.lora.layer", "Linear"):
        return False
    if layer.disable_adapters or layer.merged or layer.lora_variant or list(layer.lora_A) != layer.active_adapters:
        return False
    name, *other_names = layer.active_adapters
    has_dropout = not isinstance(layer.lora_dropout[name], torch.nn.Identity)
    return not (other_names or has_dropout or layer.lora_B[name].bias is not None)


def apply_fused_lora(layer: Any, inputs: torch.Tensor) -> torch.Tensor:
    """Return `layer(inputs)`. As in PEFT, the update is added in the adapter's dtype."""
    [(name, scaling)] = layer.scaling.items()
    down_weight, up_weight = layer.lora_A[name].weight, layer.lora_B[name].weight
    outputs = layer.base_layer(inputs)  # (..., output features)
    hidden = linear(inputs.flatten(0, -2).to(down_weight.dtype), down_weight)  # (tokens, rank)
    total = torch.addmm(outputs.flatten(0, -2).to(up_weight.dtype), hidden, up_weight.T, alpha=scaling)
    return total.to(outputs.dtype).view_as(outputs)


def merge_lora_weight(layer: Any) -> torch.Tensor:
    """Return the base layer's weight plus the update, as a new tensor. PEFT's `merge` would change the base layer."""
    [(name, scaling)] = layer.scaling.items()
    up_weight, down_weight = layer.lora_B[name].weight, layer.lora_A[name].weight
    return torch.addmm(layer.weight, up_weight.to(layer.weight), down_weight.to(layer.weight), alpha=scaling)

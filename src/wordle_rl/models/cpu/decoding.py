"""Prepare a model's weights once for the many decoding passes of a batch, in which they do not change.

An adapter is merged into a copy of its layer's weights, and the copy is stored in the order in which oneDNN reads it.
A product of few rows otherwise spends much of its time on that reordering. Results change only by rounding.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.nn.functional import linear

from ..patching import patch_attributes
from .kernels import has_amd_onednn, is_fp32, multiply_with_onednn, use_cpu_matmul
from .lora import is_plain_lora, merge_lora_weight

MIN_WEIGHTS = 2**16  # a smaller matrix stays in the CPU's cache
MAX_COPIED_BYTES = 2**31  # the remaining layers of a larger model are not copied
PASSES_BEFORE_COPYING = 4  # about what the copy costs, so one-token completions do not pay for it
ROW_COUNT_HINT = 32  # oneDNN chooses an order for this many rows


class DecodingLayer:
    """The forward pass of a linear or LoRA layer whose weights are constant."""

    def __init__(self, layer: Any) -> None:
        self.layer = layer
        self.original_forward = layer.forward
        self.pass_count = 0
        self.weight: torch.Tensor | None = None

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        if self.weight is None:
            is_batch = inputs.numel() > inputs.size(-1)  # one row gains nothing
            self.pass_count += is_batch and is_fp32(inputs)  # a merge in bf16 would round the adapter away
            if self.pass_count <= PASSES_BEFORE_COPYING:
                return self.original_forward(inputs)
            self.weight = self._copy_weight()
        multiply = multiply_with_onednn if self.weight.is_mkldnn else linear
        return multiply(inputs.contiguous(), self.weight, self.layer.bias)

    def _copy_weight(self) -> torch.Tensor:
        weight = merge_lora_weight(self.layer) if is_plain_lora(self.layer) else self.layer.weight
        return torch.ops.mkldnn._reorder_linear_weight(weight, ROW_COUNT_HINT) if has_amd_onednn() else weight


def build_decoding_layers(model: torch.nn.Module) -> list[DecodingLayer]:
    """Return a `DecodingLayer` for each large linear or LoRA layer of `model`, up to MAX_COPIED_BYTES."""
    layers, byte_count = [], 0
    covered_layers: set[torch.nn.Module] = set()
    with use_cpu_matmul(model):  # the original forward passes are these patches
        for layer in model.modules():  # a LoRA layer comes before its base layer
            base_layer: Any = layer.base_layer if is_plain_lora(layer) else layer
            is_large = type(base_layer) is torch.nn.Linear and base_layer.weight.numel() >= MIN_WEIGHTS
            if is_large and layer not in covered_layers:
                covered_layers.update(layer.modules())
                byte_count += base_layer.weight.nbytes
                if byte_count <= MAX_COPIED_BYTES:
                    layers.append(DecodingLayer(layer))
    return layers


@contextmanager
def use_decoding_layers(model: torch.nn.Module, layers: list[DecodingLayer]) -> Iterator[None]:
    """Patch `model` with the CPU's products, and with `layers`."""
    with use_cpu_matmul(model), ExitStack() as stack:
        for layer in layers:
            stack.enter_context(patch_attributes(layer.layer, forward=layer))
        yield

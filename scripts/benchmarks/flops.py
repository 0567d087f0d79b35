"""Count the floating-point operations of a model's linear layers, and measure this machine's best rate for them."""

import timeit
from typing import Any

import torch

from wordle_rl.models.cpu.kernels import use_cpu_matmul

MATRIX_SIZE = 1024


class FlopCounter:
    """Adds up the products of a model's forward passes, and of the backward passes, without an adapter's."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.total = 0
        for name, layer in model.named_modules():
            # The hook goes on a LoRA layer, since the sampler may not call its base layer.
            is_linear = isinstance(getattr(layer, "base_layer", layer), torch.nn.Linear)
            if is_linear and "lora_" not in name and not name.endswith("base_layer"):
                layer.register_forward_pre_hook(self._count)

    def _count(self, layer: Any, arguments: tuple[Any, ...]) -> None:
        gradient_count = torch.is_grad_enabled() * (arguments[0].requires_grad + layer.weight.requires_grad)
        self.total += 2 * arguments[0].numel() * layer.out_features * (1 + gradient_count)


@torch.no_grad()
def measure_peak_flops(dtype: torch.dtype, device: torch.device) -> float:
    """Return the operations per second of a large square product, at its fastest."""
    layer = torch.nn.Linear(MATRIX_SIZE, MATRIX_SIZE, bias=False, dtype=dtype, device=device)
    inputs = torch.randn_like(layer.weight)
    with use_cpu_matmul(layer if device.type == "cpu" else torch.nn.Identity()):
        seconds = min(timeit.repeat(lambda: layer(inputs)[0, 0].item(), number=1, repeat=20))
    return 2 * MATRIX_SIZE**3 / seconds

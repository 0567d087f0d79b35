"""Faster CPU kernels for attention and linear layers. They change a result only by rounding."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch.nn.functional import linear
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from ..patching import patch_attributes
from .lora import apply_fused_lora, is_plain_lora

MAX_SHORT_ATTENTION_TOKENS = 256  # for longer sequences, PyTorch's fused attention is faster
MIN_ONEDNN_FEATURES = 32  # a narrower layer, such as an adapter's, gains nothing from oneDNN
MIN_ONEDNN_MULTIPLICATIONS = 2**22  # nor does a smaller product

# PyTorch and oneDNN each cache 1,024 kernels, which take 600 MB. Both read these variables at their first product.
os.environ.setdefault("LRU_CACHE_CAPACITY", "256")
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "256")


@contextmanager
def use_cpu_kernels(model: Any, attention: str = "wordle_rl_short") -> Iterator[None]:
    """Patch the attention and linear layers of a model on the CPU. Activation checkpointing must be off."""
    with ExitStack() as stack:
        if model.device.type == "cpu":
            if has_replaceable_attention(model):  # `set_attn_implementation` would visit every module for each token
                stack.enter_context(patch_attributes(model.config, _attn_implementation_internal=attention))
            stack.enter_context(use_cpu_matmul(model))
        yield


@contextmanager
def use_cpu_matmul(module: torch.nn.Module) -> Iterator[None]:
    """Patch the linear and LoRA layers of `module`. Inside another such context, this costs nothing."""
    with ExitStack() as stack:
        for layer in () if "has_cpu_matmul" in vars(module) else module.modules():
            if "forward" not in vars(layer) and (forward := _select_forward(layer)):
                stack.enter_context(patch_attributes(layer, forward=partial(forward, layer)))
        stack.enter_context(patch_attributes(module, has_cpu_matmul=True))
        yield


def _select_forward(layer: torch.nn.Module) -> Callable[[Any, torch.Tensor], torch.Tensor] | None:
    """Return a faster forward pass for `layer` on this CPU, or None."""
    if type(layer) is not torch.nn.Linear:
        return apply_fused_lora if is_plain_lora(layer) else None
    return apply_onednn_linear if is_onednn_faster() else None


@cache
def raise_malloc_threshold() -> None:
    """Make glibc retain freed memory. Faulting it in again would take a tenth of a small model's step.

    It retains up to twice the largest block under 32 MiB that has been freed (see `man mallopt`), so free one.
    """
    bytes(31 * 2**20)


def has_replaceable_attention(model: Any) -> bool:
    """Return whether the model uses SDPA, and Transformers lets another attention function replace it."""
    is_text_only = not model.config.sub_configs
    return is_text_only and model.is_backend_compatible() and model.config._attn_implementation == "sdpa"


def compute_short_attention(
    module: Any,
    query: torch.Tensor,  # (batch, heads, queries, head dim)
    key: torch.Tensor,  # (batch, key heads, keys, head dim), like `value`
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,  # (batch, 1, queries, keys); None means causal
    scaling: float | None = None,
    **kwargs: Any,
) -> tuple[torch.Tensor, None]:
    """Compute attention as two matrix products. On short sequences in bf16, SDPA is several times slower."""
    batch_size, head_count, query_length, head_dim = query.shape
    _, key_head_count, key_length, _ = key.shape
    needs_sdpa = kwargs.get("dropout") or kwargs.get("softcap") or kwargs.get("position_bias") is not None
    if query.dtype != torch.bfloat16 or key_length > MAX_SHORT_ATTENTION_TOKENS or needs_sdpa:
        return sdpa_attention_forward(module, query, key, value, attention_mask, scaling=scaling, **kwargs)
    if attention_mask is None:
        attention_mask = torch.ones(query_length, key_length, dtype=torch.bool).tril(key_length - query_length)
    bias = torch.where(attention_mask, 0, torch.finfo(query.dtype).min).to(query.dtype)

    query = query * (scaling or head_dim**-0.5)
    scores = query.reshape(batch_size, key_head_count, -1, head_dim) @ key.mT  # heads that share a key are stacked
    weights = (scores.view(batch_size, head_count, query_length, key_length) + bias).softmax(-1)
    output = weights.view(batch_size, key_head_count, -1, key_length) @ value
    return output.view(batch_size, head_count, query_length, -1).transpose(1, 2), None


def round_up_to_bucket(row_count: int) -> int:
    """Round `row_count` up by at most an eighth, so that shapes repeat. oneDNN compiles a kernel for each shape."""
    step = 2 ** max(row_count.bit_length() - 4, 0)
    return -(-row_count // step) * step


@cache
def has_amd_onednn() -> bool:
    """Return whether this is an AMD CPU, for which PyTorch's MKL is not tuned, and PyTorch has oneDNN."""
    return "AMD" in torch.cpu.get_capabilities()["cpu_name"] and hasattr(torch.ops.mkldnn, "_linear_pointwise")


@cache
def is_onednn_faster() -> bool:
    """Return whether this is an AMD CPU with AVX-512, on which oneDNN is twice as fast in fp32 as PyTorch's MKL."""
    return has_amd_onednn() and bool(torch.cpu.get_capabilities().get("avx512_f"))


def apply_onednn_linear(layer: torch.nn.Linear, inputs: torch.Tensor) -> torch.Tensor:
    """Return `layer(inputs)`, computed by oneDNN if the product is large and in fp32."""
    rows = inputs.flatten(0, -2)  # (tokens, features)
    is_small = len(rows) * layer.weight.numel() < MIN_ONEDNN_MULTIPLICATIONS
    if is_small or min(layer.weight.shape) < MIN_ONEDNN_FEATURES or not is_fp32(inputs):
        return linear(inputs, layer.weight, layer.bias)
    return OneDNNLinear.apply(rows, layer.weight, layer.bias).view(*inputs.shape[:-1], -1)


class OneDNNLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        padded_inputs = _pad_to_bucket(inputs)
        context.save_for_backward(padded_inputs if weight.requires_grad else None, weight)
        return multiply_with_onednn(padded_inputs, weight, bias)[: len(inputs)]

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:  # type: ignore[override]
        inputs, weight = context.saved_tensors
        needs_input_grad, needs_weight_grad, needs_bias_grad = context.needs_input_grad
        padded_gradient = _pad_to_bucket(gradient)
        return (
            multiply_with_onednn(padded_gradient, weight.T)[: len(gradient)] if needs_input_grad else None,
            multiply_with_onednn(padded_gradient.T, inputs.T) if needs_weight_grad else None,
            gradient.sum(0) if needs_bias_grad else None,
        )


def is_fp32(inputs: torch.Tensor) -> bool:
    return inputs.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def _pad_to_bucket(rows: torch.Tensor) -> torch.Tensor:
    padding_count = round_up_to_bucket(len(rows)) - len(rows)
    return torch.cat([rows, rows.new_zeros(padding_count, rows.size(1))]) if padding_count else rows


def multiply_with_onednn(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """Return `inputs @ weight.T + bias` by torch.compile's operator. The public `to_mkldnn` makes slow copies."""
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


AttentionInterface.register("wordle_rl_short", compute_short_attention)
AttentionMaskInterface.register("wordle_rl_short", sdpa_mask)

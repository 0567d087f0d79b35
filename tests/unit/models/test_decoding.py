"""Merged and reordered weights give the log-probabilities of the unpatched model, and leave the model unchanged."""

import copy

import pytest
import torch
from helpers import assert_logprobs_match_plain_forward
from peft import LoraConfig, get_peft_model
from tiny_models import build_model

from wordle_rl import make_pocket
from wordle_rl.evaluation import play_games
from wordle_rl.models.cpu import decoding

ROWS = [{"prompt": [{"role": "user", "content": "Begin. " * (1 + i % 3)}], "secret": "abide"} for i in range(6)]
ADAPTERS = {"none": None, "lora": {}, "rslora": {"use_rslora": True}, "dora": {"use_dora": True}}
HAS_ONEDNN = hasattr(torch.ops.mkldnn, "_reorder_linear_weight")


@pytest.fixture(scope="module")
def tokenizer():
    return make_pocket()[1]


@pytest.fixture(autouse=True)
def copy_small_layers(monkeypatch):
    monkeypatch.setattr(decoding, "MIN_WEIGHTS", 128)  # more than an adapter's matrices


def build_adapted_model(tokenizer, options):
    torch.manual_seed(0)
    model = build_model(tokenizer, num_hidden_layers=2, attention_bias=True, initializer_range=0.2)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter)
    if options is None:
        return model
    config = LoraConfig(r=2, target_modules="all-linear", lora_alpha=5, init_lora_weights=False, **options)
    return get_peft_model(model, config)


def run_passes(model, row_count):
    """Run enough forward passes for the weights to be copied, and return the number of layers that copied them."""
    layers = decoding.build_decoding_layers(model)
    with torch.inference_mode(), decoding.use_decoding_layers(model, layers):
        for _ in range(decoding.PASSES_BEFORE_COPYING + 1):
            model(torch.ones(row_count, 1, dtype=torch.long))
    return sum(layer.weight is not None for layer in layers)


@pytest.mark.parametrize("uses_onednn", [False, True] if HAS_ONEDNN else [False])
@pytest.mark.parametrize("adapter", ADAPTERS)
def test_sampled_logprobs_equal_the_plain_forward_pass(tokenizer, adapter, uses_onednn, monkeypatch):
    monkeypatch.setattr(decoding, "has_amd_onednn", lambda: uses_onednn)
    model = build_adapted_model(tokenizer, ADAPTERS[adapter])
    assert run_passes(model, row_count=2) == 2 * 7 + 1
    for _ in range(2):  # the second batch must see the updated weights
        weights = copy.deepcopy(model.state_dict())
        episodes = play_games(model, tokenizer, ROWS, temperature=1, max_tokens=20)
        assert max(len(episode.ids) for episode in episodes) > 2 * decoding.PASSES_BEFORE_COPYING
        torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
        assert not any("forward" in vars(module) for module in model.modules())
        assert_logprobs_match_plain_forward(model, episodes, temperature=1, tolerance=1e-4)
        for parameter in model.parameters():
            parameter.data *= 1.1


def test_weights_are_not_copied_in_bf16_or_for_one_row(tokenizer):
    model = build_adapted_model(tokenizer, {})
    assert run_passes(model, row_count=1) == 0
    with torch.autocast("cpu", torch.bfloat16):
        assert run_passes(model, row_count=2) == 0
    assert run_passes(model.bfloat16(), row_count=2) == 0


def test_copies_stay_within_the_memory_limit(tokenizer, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_COPIED_BYTES", 3000)
    layers = decoding.build_decoding_layers(build_adapted_model(tokenizer, {}))
    assert 0 < sum(layer.layer.weight.nbytes for layer in layers) <= 3000

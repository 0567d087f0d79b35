"""Every forward path gives the log-probabilities and the gradient that the unpatched model gives on each sequence."""

import random

import pytest
import torch
from helpers import assert_same_gradient, flatten_gradients
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

from wordle_rl.models.cpu import kernels, packing
from wordle_rl.trainer import scoring

SHAPE = {"vocab_size": 40, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "pad_token_id": 0}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
WINDOW = {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 0}
MODELS = {
    "llama": ("llama", HEADS | {"attention_bias": True}),
    "qwen3": ("qwen3", HEADS),
    "one layer": ("qwen3", HEADS | {"num_hidden_layers": 1, "attention_bias": True}),
    "one sliding layer": ("qwen3", HEADS | {"num_hidden_layers": 1} | WINDOW),
    "learned positions": ("gpt2", {"num_attention_heads": 4, "bos_token_id": 1, "eos_token_id": 1}),
    "sliding window": ("mistral", HEADS | {"sliding_window": 4}),
    "convolution": ("lfm2", HEADS | {"layer_types": ["conv", "full_attention"]}),
}


def build_model(name):
    torch.manual_seed(0)
    model_type, settings = MODELS[name]
    config = AutoConfig.for_model(model_type, initializer_range=0.2, **SHAPE | settings)
    return AutoModelForCausalLM.from_config(config).eval()


def generate_sequences(seed):
    """Return sequences that each diverge from an earlier one, end inside it or repeat it, and their target masks."""
    rng = random.Random(seed)
    sequences = [rng.choices(range(40), k=14)]
    for _ in range(7):
        sequences.append(rng.choice(sequences)[: rng.randint(6, 16)] + rng.choices(range(40), k=rng.randint(0, 4)))
    return sequences, [[False] + [rng.random() < 0.5 for _ in ids[1:]] for ids in sequences]


def pad_both_sides(rows):
    """Pad as in TRL's batches, which have padding before the prompt and after the completion."""
    return torch.tensor([[0] * (i % 3) + row + [0] * (24 - i % 3 - len(row)) for i, row in enumerate(rows)])


def backpropagate(model, logprobs):
    """Return `logprobs`, and the gradient of a weighted sum of them."""
    model.zero_grad()
    (logprobs * torch.linspace(-1, 2, len(logprobs))).sum().backward()
    return logprobs.detach(), flatten_gradients(model).float()


def score_batched(model, sequences, masks):
    input_ids, target_mask = pad_both_sides(sequences), pad_both_sides(masks).bool()
    attention_mask = pad_both_sides([[1] * len(ids) for ids in sequences])
    chunks, indices = scoring.compute_log_distributions(model, input_ids, attention_mask, target_mask)
    return backpropagate(model, scoring.gather_logprobs(chunks, indices, input_ids[target_mask]))


def score_separately(model, sequences, masks):
    target_logprobs = []
    for ids, mask in zip(sequences, masks, strict=True):
        logprobs = model(torch.tensor([ids])).logits[0, :-1].log_softmax(-1)
        target_logprobs.append(logprobs[range(len(ids) - 1), ids[1:]][torch.tensor(mask[1:])])
    return backpropagate(model, torch.cat(target_logprobs))


def assert_same_scores(actual, expected):
    torch.testing.assert_close(actual[0], expected[0], atol=1e-4, rtol=0)
    assert_same_gradient(actual[1], expected[1])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", MODELS)
def test_packing_shared_prefixes_preserves_logprobs_and_gradient(name, seed):
    model, (sequences, masks), token_counts = build_model(name), generate_sequences(seed), []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: token_counts.append(inputs[0].numel()))
    assert_same_scores(score_batched(model, sequences, masks), score_separately(model, sequences, masks))
    was_packed = token_counts[0] < sum(map(len, sequences))
    assert was_packed == (name not in ("sliding window", "one sliding layer", "convolution"))


@pytest.mark.parametrize("chunk_rows", [1, 3, 7])
@pytest.mark.parametrize("name", ["llama", "sliding window"])
def test_chunked_softmax_preserves_logprobs_and_gradient(monkeypatch, name, chunk_rows):
    monkeypatch.setattr(scoring, "MAX_LOGITS_PER_CHUNK", chunk_rows * SHAPE["vocab_size"])
    model, batch = build_model(name), generate_sequences(chunk_rows)
    assert_same_scores(score_batched(model, *batch), score_separately(model, *batch))


@pytest.mark.parametrize("has_adapter", [False, True])
def test_one_layer_forward_computes_keys_per_distinct_token_and_the_mlp_per_target(has_adapter):
    model, (sequences, masks), row_counts = build_model("one layer"), generate_sequences(0), {}
    if has_adapter:
        model = get_peft_model(model, LoraConfig(target_modules="all-linear", init_lora_weights=False))
    expected = score_separately(model, sequences, masks)
    [layer] = model.get_decoder().layers
    layer.self_attn.k_proj.register_forward_pre_hook(lambda _, inputs: row_counts.update(keys=len(inputs[0])))
    layer.mlp.register_forward_pre_hook(lambda _, inputs: row_counts.update(mlp=len(inputs[0])))
    assert_same_scores(score_batched(model, sequences, masks), expected)
    prefixes = {tuple(ids[:i]) for ids, mask in zip(sequences, masks, strict=True) for i in range(len(ids)) if mask[i]}
    assert row_counts["mlp"] == len(prefixes)
    assert 1 < row_counts["keys"] <= len({0}.union(*sequences))  # 0 is the padding


def test_one_layer_forward_without_targets_has_zero_gradient():
    logprobs, gradient = score_batched(build_model("one layer"), [[1, 2, 3]] * 2, [[False] * 3] * 2)
    assert len(logprobs) == 0
    assert gradient.eq(0).all()


@pytest.mark.parametrize("name", ["llama", "one layer"])
def test_bf16_error_is_within_twice_that_of_sdpa(name):
    batch = generate_sequences(0)
    fp32_results = score_separately(build_model(name).bfloat16().float(), *batch)
    batched_results = score_batched(build_model(name).bfloat16(), *batch)
    sdpa_results = score_separately(build_model(name).bfloat16(), *batch)
    for expected, batched, sdpa in zip(fp32_results, batched_results, sdpa_results, strict=True):
        assert (batched - expected).norm() < 2 * (sdpa - expected).norm()


@pytest.mark.skipif(not hasattr(torch.ops.mkldnn, "_linear_pointwise"), reason="this torch has no oneDNN")
@pytest.mark.parametrize("name", ["llama", "one layer"])
def test_onednn_preserves_logprobs_and_gradient(monkeypatch, name):
    monkeypatch.setattr(kernels, "is_onednn_faster", lambda: True)
    monkeypatch.setattr(kernels, "MIN_ONEDNN_MULTIPLICATIONS", 0)
    model, batch = build_model(name), generate_sequences(0)
    with torch.profiler.profile() as profile:
        actual = score_batched(model, *batch)
    assert "mkldnn::_linear_pointwise" in {event.key for event in profile.key_averages()}
    assert_same_scores(actual, score_separately(model, *batch))


@pytest.mark.parametrize("name", ["llama", "one layer"])
def test_patches_are_removed_after_an_error(monkeypatch, name):
    monkeypatch.setattr(kernels, "is_onednn_faster", lambda: True)
    model = build_model(name)
    with pytest.raises(IndexError):
        score_batched(model, [[1, 99, 2]] * 4, [[False, True, True]] * 4)
    assert packing.can_pack(model)
    assert not any("forward" in vars(module) for module in model.modules())


@pytest.mark.parametrize(
    ("options", "is_fused"), [({}, True), ({"use_rslora": True}, True), ({"use_dora": True}, False)]
)
def test_fused_lora_preserves_logprobs_and_gradient(options, is_fused):
    config = LoraConfig(target_modules="all-linear", lora_alpha=20, init_lora_weights=False, **options)
    model, batch, calls = get_peft_model(build_model("llama"), config), generate_sequences(0), []
    expected = score_separately(model, *batch)
    model.get_decoder().layers[0].mlp.up_proj.lora_A.default.register_forward_pre_hook(lambda *_: calls.append(1))
    assert_same_scores(score_batched(model, *batch), expected)
    assert is_fused == (not calls)
    with model.disable_adapter(), torch.no_grad(), kernels.use_cpu_matmul(model):
        input_ids = torch.tensor(batch[0][:1])
        torch.testing.assert_close(model(input_ids).logits, build_model("llama")(input_ids).logits)

"""A saved, reloaded or merged model has the logits of the trained one, or training is refused."""

import json
import shutil
import tarfile
from pathlib import Path

import locks
import peft
import pytest
import torch
from peft import LoraConfig
from transformers import AutoModelForCausalLM

from wordle_rl import GameConfig, GameTrainer, make_pocket, recipe, run, warm_up
from wordle_rl.config import load_config
from wordle_rl.evaluation import load_policy
from wordle_rl.models import load_model, save_model
from wordle_rl.models.sampler import LocalSampler
from wordle_rl.trainer.scoring import compute_log_distributions
from wordle_rl.utils.adapter_base import find_adapter_base
from wordle_rl.utils.errors import ConfigurationError

INPUT_IDS = torch.arange(3, 15).repeat(2, 1)
LINEAR = {"target_modules": ["q_proj", "v_proj"]}
ADAPTERS = {
    "embeddings": lambda: LoraConfig(target_modules=["q_proj", "embed_tokens"]),
    "saved output layer": lambda: LoraConfig(**LINEAR, modules_to_save=["lm_head"]),
    "saved embeddings": lambda: LoraConfig(**LINEAR, modules_to_save=["embed_tokens"]),
    "saved and tied": lambda: LoraConfig(**LINEAR, modules_to_save=["embed_tokens"], ensure_weight_tying=True),
    "trainable tokens": lambda: LoraConfig(**LINEAR, trainable_token_indices=[4, 5]),
    "DoRA": lambda: LoraConfig(**LINEAR, use_dora=True),
    "PiSSA": lambda: LoraConfig(**LINEAR, init_lora_weights="pissa"),
    "OLoRA": lambda: LoraConfig(**LINEAR, init_lora_weights="olora"),
    "IA3": lambda: peft.IA3Config(target_modules=["v_proj", "down_proj"], feedforward_modules=["down_proj"]),
    "LoHa": lambda: peft.LoHaConfig(**LINEAR),
    "VeRA": lambda: peft.VeraConfig(**LINEAR, r=8),
    "VB-LoRA": lambda: peft.VBLoRAConfig(**LINEAR, vector_length=8),
}


def score_index(completions, **kwargs):
    return [float(index % 2) for index in range(len(completions))]


@torch.no_grad()
def compute_logits(model):
    return model.eval()(input_ids=INPUT_IDS).logits


@torch.no_grad()
def perturb_trainable_weights(model):
    for weight in model.parameters():
        if weight.requires_grad:
            weight.add_(0.1 * torch.randn_like(weight))


def assert_logits(model, expected):
    torch.testing.assert_close(compute_logits(model), expected, atol=1e-4, rtol=0)


@pytest.fixture(scope="module")
def base_directory(tmp_path_factory):
    """A model with tied embeddings and one layer, for the one-layer forward path. It is not a pocket model."""
    model, tokenizer = make_pocket(task=locks.task, layers=1, width=32)
    model.config.tie_word_embeddings = True
    model.tie_weights()
    del model.config.pocket_moves
    save_model(model, tokenizer, directory := tmp_path_factory.mktemp("tied"))
    return directory


@pytest.fixture
def build_trainer(base_directory, tmp_path):
    def build(adapter=None, model=None, **settings):
        loaded_model, tokenizer = load_model(base_directory)
        sizes = {"max_steps": 1, "per_device_train_batch_size": 2, "num_generations": 2, "max_completion_length": 4}
        args = GameConfig(str(tmp_path / "out"), use_cpu=True, disable_tqdm=True, **sizes | settings)
        return GameTrainer(
            model or loaded_model, score_index, args, task=locks.task, processing_class=tokenizer, peft_config=adapter
        )

    return build


@pytest.mark.parametrize("is_base_changed", [False, True])
@pytest.mark.parametrize("name", ADAPTERS)
def test_saved_and_merged_models_have_the_trained_logits(
    build_trainer, base_directory, tmp_path, name, is_base_changed
):
    model, tokenizer = load_model(base_directory)
    if is_base_changed:
        perturb_trainable_weights(model)
    trainer = build_trainer(ADAPTERS[name](), model, learning_rate=1e-2)
    initial = compute_logits(trainer.model)
    perturb_trainable_weights(trainer.model)
    trainer.train()
    expected = compute_logits(trainer.model)
    assert (expected - initial).abs().max() > 1e-3
    assert trainer.state.log_history[0]["optim/kl_abs_max"] < 1e-4  # the sampler agrees with scoring

    targets = torch.arange(INPUT_IDS.size(1)).expand_as(INPUT_IDS) > 0
    chunks, indices = compute_log_distributions(trainer.model, INPUT_IDS, torch.ones_like(INPUT_IDS), targets)
    logprobs = torch.cat(chunks)[indices]
    torch.testing.assert_close(logprobs, expected[:, :-1].log_softmax(-1).flatten(0, 1), atol=1e-4, rtol=0)

    trainer.save_model(tmp_path / "saved")
    assert (tmp_path / "saved/base").exists() == (is_base_changed or name in ("PiSSA", "OLoRA"))
    assert_logits(peft.AutoPeftModel.from_pretrained(tmp_path / "saved"), expected)
    assert_logits(load_model(shutil.move(tmp_path / "saved", tmp_path / "moved"))[0], expected)
    assert_logits(load_model(shutil.move(tmp_path / "out", tmp_path / "renamed") / "checkpoint-1")[0], expected)
    merged = recipe.merge_adapter(trainer.model)
    assert_logits(merged, expected)
    save_model(merged, tokenizer, tmp_path / "merged")
    assert_logits(AutoModelForCausalLM.from_pretrained(tmp_path / "merged"), expected)


@pytest.mark.parametrize("target_modules", [["lm_head"], ["lm_head", "embed_tokens"]])
def test_adapter_on_a_tied_output_layer_merges(base_directory, tmp_path, target_modules):
    """TRL refuses to train one, but other trainers do."""
    model, tokenizer = load_model(base_directory)
    model = peft.get_peft_model(model, LoraConfig(target_modules=target_modules))
    perturb_trainable_weights(model)
    save_model(model, tokenizer, tmp_path / "adapter")
    save_model(*load_model(tmp_path / "adapter"), tmp_path / "merged")
    assert_logits(AutoModelForCausalLM.from_pretrained(tmp_path / "merged"), compute_logits(model))


def test_adapter_on_a_rounded_base_keeps_that_base(build_trainer, base_directory, tmp_path):
    trainer = build_trainer(
        LoraConfig(**LINEAR), AutoModelForCausalLM.from_pretrained(base_directory, dtype="bfloat16")
    )
    trainer.save_model(tmp_path / "saved")
    assert_logits(load_model(tmp_path / "saved")[0], compute_logits(trainer.model.float()))


@pytest.mark.parametrize(
    ("adapter", "name"),
    [
        (peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2), "PromptTuningConfig"),
        (peft.PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2), "PrefixTuningConfig"),
        (peft.LilyConfig(**LINEAR), "LilyConfig"),
        (LoraConfig(**LINEAR, task_type="CAUSAL_LM", alora_invocation_tokens=[4]), "alora_invocation_tokens"),
    ],
)
def test_unmergeable_adapter_is_refused_by_name(build_trainer, base_directory, tmp_path, adapter, name):
    with pytest.raises(ValueError, match=name):
        build_trainer(adapter)
    model, tokenizer = load_model(base_directory)
    model = peft.get_peft_model(model, adapter)
    with pytest.raises(ValueError, match=name):
        LocalSampler(model)
    with pytest.raises(ValueError, match=name):
        warm_up(model, tokenizer, task=locks.task, steps=1, games=1, use_cpu=True)
    save_model(model, tokenizer, tmp_path / "adapter")
    with pytest.raises(ConfigurationError, match=name):
        load_model(tmp_path / "adapter")


def test_trainable_weight_outside_the_adapter_is_refused(build_trainer, base_directory):
    model = peft.get_peft_model(load_model(base_directory)[0], LoraConfig(**LINEAR))
    model.get_decoder().norm.requires_grad_()
    with pytest.raises(ConfigurationError, match=r"model\.norm\.weight is trainable"):
        build_trainer(model=model)


@pytest.mark.parametrize("name", ["embeddings", "trainable tokens"])
def test_embedding_adapter_is_refused_with_vllm(build_trainer, monkeypatch, name):
    monkeypatch.setattr("trl.generation.vllm_generation.VLLMGeneration._init_vllm", lambda self: None)
    with pytest.raises(ConfigurationError, match="vLLM would sample from other weights"):
        build_trainer(ADAPTERS[name](), use_vllm=True, vllm_mode="colocate")


@pytest.mark.parametrize("variable", ["ACCELERATE_USE_FSDP", "ACCELERATE_USE_DEEPSPEED"])
def test_sharding_is_refused_before_sft(tmp_path, monkeypatch, variable):
    monkeypatch.setenv(variable, "true")
    with pytest.raises(ConfigurationError, match=f"{variable} is set"):
        run.train(load_config("pocket"), tmp_path / "run")


def test_trainer_refuses_fsdp(build_trainer):
    with pytest.raises(ConfigurationError, match="fsdp is set"):
        build_trainer(fsdp=True)


def build_run_config(base_directory, **overrides):
    settings = {"task": "locks:task", "model": str(base_directory), "reward": f"{__name__}:score_index"}
    settings |= {"warmup.steps": 2, "warmup.games": 2, "steps": 2, "groups": 1, "group_size": 2, "eval_games": 2}
    settings |= {"lora_rank": 2, "use_cpu": True, "eval_rows": 2, "eval_steps": 1, "keep_best": True}
    settings |= {"save_steps": 1, "keep_checkpoints": 2, "learning_rate": 4e-3}
    return load_config("pocket", settings | overrides)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_moved_run_loads_and_resumes(base_directory, tmp_path, precision):
    config = build_run_config(base_directory, precision=precision)
    run.train(config, original := tmp_path / "original")
    expected = compute_logits(AutoModelForCausalLM.from_pretrained(original / "model"))
    expected_best = compute_logits(load_model(original / "checkpoints/best")[0])
    moved = original.rename(tmp_path / "moved")
    shutil.copytree(base_directory, original / run.WARM_START)  # another run takes the old name

    assert [file for file in moved.rglob("*") if file.is_file() and bytes(original) in file.read_bytes()] == []
    assert not (moved / "checkpoints/base").exists()  # the warm start is exactly the base of RL
    assert_logits(load_policy(moved, config)[0], expected)
    assert_logits(load_model(moved / "checkpoints/checkpoint-2")[0], expected)
    assert_logits(load_model(moved / "checkpoints/best")[0], expected_best)

    for name in ("model", "checkpoints/checkpoint-2"):
        shutil.rmtree(moved / name)
    (moved / "eval.json").unlink()
    run.train(config, moved, resume=True)
    assert_logits(load_model(moved)[0], expected)

    with pytest.raises(ConfigurationError, match="needs its base model"):
        load_model(shutil.copytree(moved / "checkpoints/best", tmp_path / "copy"))


def test_adapter_with_an_absolute_path_finds_the_moved_warm_start(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "stored_runs/format_1_halfway_0.3.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    for name in ("best", "checkpoint-3"):
        adapter = tmp_path / "run/checkpoints" / name
        assert Path(json.loads((adapter / "adapter_config.json").read_text())["base_model_name_or_path"]).is_absolute()
        assert find_adapter_base(adapter) == str(tmp_path / "run" / run.WARM_START)
        assert load_model(adapter)[0].name_or_path == str(tmp_path / "run" / run.WARM_START)

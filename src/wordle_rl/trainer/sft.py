"""Supervised fine-tuning (SFT) on the episodes of a scripted teacher or of a file, as a warm-up before RL.

The teacher plays through the same turn loop as the model, and a file's conversations get that loop's tokens.
`generate_demonstrations` and `encode_conversations` give every back end the same examples in the same order, and
`warm_up` trains a local model on them with TRL's SFTTrainer.
"""

import math
import random
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from datasets import Dataset
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from trl import SFTConfig, SFTTrainer

from ..callbacks import ProgressBarCallback, replace_progress_callbacks
from ..chat import Chat, get_context_length
from ..config import add_demonstrations
from ..config.model_defaults import (
    FEATURE_INIT_DEFAULTS,
    PRETRAINED_DEFAULTS,
    PRETRAINED_LORA_DEFAULTS,
    RANDOM_INIT_DEFAULTS,
)
from ..models import resolve_use_cpu
from ..pocket import is_pocket, keep_weights_frozen
from ..rollout import Episode, generate_teacher_episodes
from ..rows import Row, validate_rows
from ..scripted import check_not_truncated
from ..task import Player, SingleTurnEnv, Task, resolve_task
from ..task.demonstrations import Conversation
from ..tools import get_exception_names
from ..utils.errors import ConfigurationError
from ..utils.rng import fork_rng
from .config import check_one_gpu, get_hardware_defaults
from .model_state import restore_model_attributes
from .saving import check_not_sharded
from .scoring import compute_log_distributions, gather_logprobs

IGNORE_INDEX = -100  # the label of a token that is excluded from the loss
TEACHER_BATCH_SIZE = 1024  # episodes; bounds the memory
MAX_RESAMPLES = 16  # further rows sampled for each demonstration, if the teacher returns None for some


class Demonstration(NamedTuple):
    """One episode as an SFT example."""

    input_ids: list[int]
    labels: list[int]  # `input_ids` at the teacher's tokens, and IGNORE_INDEX at the prompt and the feedback


def warm_up(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    teacher: Player | None = None,
    *,
    task: Task | None = None,
    demonstrations: str | Path | None = None,
    steps: int = 75,
    games: int = 64,
    learning_rate: float | None = None,
    seed: int = 0,
    dataset: Iterable[Row] | None = None,
    environment_factory: Callable[[], Any] | None = None,
    model_mistakes: Any = (),
    chat_template_kwargs: dict[str, Any] | None = None,
    **sft_settings: Any,
) -> None:
    """Fine-tune `model` in place on the episodes of a scripted teacher or of a file, with TRL's `SFTTrainer`.

    Args:
        model: Any chat model, with or without an adapter.
        tokenizer: The model's tokenizer.
        teacher: A scripted player. By default, the task's demonstrations or else its teacher.
        task: If omitted, the default task, or one made from `environment_factory`.
        demonstrations: A JSONL or Parquet file of conversations to imitate in place of a teacher.
            See docs/data.md#demonstrations.
        steps: The number of optimizer steps.
        games: The batch size: the number of demonstrations in each step.
        learning_rate: The initial learning rate, which decays linearly to zero. The default depends on the model.
            See docs/configuration.md#the-kind-of-model.
        seed: The seed for sampling the rows, for the teacher and for shuffling the episodes.
        dataset: Rows to use instead of the task's training rows.
        environment_factory: Creates one environment, instead of the task's `environment`.
        model_mistakes: The exceptions by which the environment rejects an action.
        chat_template_kwargs: Passed to the chat template.
        **sft_settings: Any field of `SFTConfig`.
    """
    if steps == 0:
        return
    rows = None if dataset is None else validate_rows(dataset)
    task = task or resolve_task(environment_factory, rows)
    factory = task.build_factory(environment_factory)
    if demonstrations and teacher:
        raise ConfigurationError("`demonstrations` replaces `teacher`. Pass only one of them.")
    task = add_demonstrations(task, demonstrations) if demonstrations else task
    teacher = teacher or (None if task.demonstrations else task.teacher)
    if teacher is None and not task.demonstrations:
        raise ConfigurationError("teacher is None, and the task has none. Pass a teacher, or `demonstrations`.")
    settings: dict[str, Any] = {
        "max_steps": steps,
        "per_device_train_batch_size": games,
        "learning_rate": learning_rate or _get_default_learning_rate(model),
        "adam_beta2": 0.95,
        "seed": seed,
        "train_sampling_strategy": "sequential",  # the demonstrations are already shuffled
        "max_length": None,
        "dataset_kwargs": {"skip_prepare_dataset": True},  # and tokenized
        "save_strategy": "no",
        "report_to": "none",
        "use_cpu": is_pocket(model),  # too small to gain from a GPU
    } | sft_settings
    settings["use_cpu"] = resolve_use_cpu(settings["use_cpu"])
    check_not_sharded(settings)
    check_one_gpu(settings["use_cpu"])

    chat = Chat(tokenizer, factory.tools, chat_template_kwargs, model.generation_config.eos_token_id)
    mistakes = get_exception_names(model_mistakes)
    context_length = get_context_length(model)
    chat.check_prompt_lengths(rows or [row for split in task.rows for row in task.get_rows(split)], context_length)
    if teacher is None:
        examples = encode_conversations(chat, task.demonstrations, steps * games, seed, context_length)
    else:
        rows = rows or task.split("train")
        examples = generate_demonstrations(chat, factory, rows, teacher, steps * games, seed, mistakes, context_length)
    _train_on_demonstrations(model, tokenizer, examples, settings)
    torch.cuda.empty_cache()


def _get_default_learning_rate(model: PreTrainedModel) -> float:
    if is_pocket(model):
        defaults = FEATURE_INIT_DEFAULTS if model.config.pocket_moves else RANDOM_INIT_DEFAULTS
    else:
        defaults = PRETRAINED_LORA_DEFAULTS if hasattr(model, "peft_config") else PRETRAINED_DEFAULTS
    return defaults["warmup.learning_rate"]


# Demonstrations


def generate_demonstrations(
    chat: Chat,
    environment_factory: Callable[[], Any],
    rows: list[Row],
    teacher: Player,
    count: int,
    seed: int,
    mistakes: Collection[str] = (),
    context_length: int = sys.maxsize,
) -> list[Demonstration]:
    """Return `count` teacher episodes on randomly sampled rows, in training order.

    A single-turn row for which the teacher returns None gives no demonstration, and another row is sampled.
    """

    def generate_batch(batch_rows: list[Row], batch_seed: int) -> list[Demonstration]:
        episodes = generate_teacher_episodes(chat, environment_factory, batch_rows, teacher, batch_seed, mistakes)
        episodes = [e for e in episodes if not (e.gave_up and isinstance(e.env, SingleTurnEnv))]
        return [build_demonstration(episode, context_length) for episode in episodes]

    examples: list[Demonstration] = []
    row_count = 0
    # The teacher and `reset` may use the global generators, whose stream must differ from that of the teacher's `rng`.
    with fork_rng(random.Random(seed).getrandbits(32)):
        for batch_rows in _sample_row_batches(rows, count, random.Random(seed)):
            if row_count == 0:  # fail fast: a whole batch of episodes that exceed a limit would take minutes
                generate_batch(batch_rows[:1], seed)
            examples += generate_batch(batch_rows, seed + row_count)
            row_count += len(batch_rows)
            if len(examples) >= count:
                break
    if not examples:
        raise ConfigurationError(
            f"The teacher returned None for each of the {len(rows)} training rows, so SFT has no demonstration. "
            "Return an answer for some rows, or set warmup.steps=0."
        )
    order = torch.randperm(count, generator=torch.Generator().manual_seed(seed))
    return [examples[index % len(examples)] for index in order.tolist()]


def _sample_row_batches(rows: list[Row], count: int, rng: random.Random) -> Iterator[list[Row]]:
    """Yield `count` random rows in batches, then replacements: every row once, and `MAX_RESAMPLES * count` more."""

    def split_batches(samples: list[Row]) -> Iterator[list[Row]]:
        return (samples[start : start + TEACHER_BATCH_SIZE] for start in range(0, len(samples), TEACHER_BATCH_SIZE))

    yield from split_batches(rng.choices(rows, k=count))
    yield from split_batches(rng.sample(rows, len(rows)) + rng.choices(rows, k=MAX_RESAMPLES * count))


def build_demonstration(episode: Episode, context_length: int) -> Demonstration:
    """Label the teacher's tokens. Raise `ConfigurationError` if the episode is truncated or exceeds the context."""
    check_not_truncated(episode)
    input_ids = episode.prompt_ids + episode.ids
    return _label_tokens(input_ids, [0] * len(episode.prompt_ids) + episode.mask, context_length)


def encode_conversations(
    chat: Chat, conversations: Sequence[Conversation], count: int, seed: int, context_length: int = sys.maxsize
) -> list[Demonstration]:
    """Return `count` examples in training order: epochs over `conversations`, each shuffled anew."""
    rng = random.Random(seed)
    indices: list[int] = []
    for _ in range(math.ceil(count / len(conversations))):
        indices += rng.sample(range(len(conversations)), len(conversations))
    examples = {}
    for index in sorted(set(indices[:count])):
        conversation = conversations[index]
        with conversation.locate_errors():
            input_ids, loss_mask = chat.select(conversation.row).encode_conversation(
                conversation.messages, conversation.prompt
            )
            examples[index] = _label_tokens(input_ids, loss_mask, context_length)
    return [examples[index] for index in indices[:count]]


def _label_tokens(input_ids: list[int], loss_mask: list[int], context_length: int) -> Demonstration:
    if len(input_ids) > context_length:
        raise ConfigurationError(
            f"A demonstration has {len(input_ids)} tokens, {loss_mask.index(1)} of them in the prompt, and the "
            f"model's context is {context_length}. Shorten it, or use a model with a larger max_position_embeddings."
        )
    labels = [token if is_target else IGNORE_INDEX for token, is_target in zip(input_ids, loss_mask, strict=True)]
    return Demonstration(input_ids, labels)


# Training


class DemonstrationTrainer(SFTTrainer):
    """An SFTTrainer that, on a CPU, computes logits only for the labelled tokens. The loss is the same."""

    def compute_loss(self, model: Any, inputs: dict[str, torch.Tensor], *args: Any, **kwargs: Any) -> torch.Tensor:
        """Return the cross-entropy, averaged over the labelled tokens of the whole step."""
        if self.accelerator.device.type != "cpu":
            return super().compute_loss(model, inputs, *args, **kwargs)
        input_ids = inputs["input_ids"]  # (episodes, tokens)
        target_mask = inputs["labels"] != IGNORE_INDEX  # (episodes, tokens)
        chunks, indices = compute_log_distributions(model, input_ids, inputs["attention_mask"], target_mask)
        loss = -gather_logprobs(chunks, indices, input_ids[target_mask]).sum()
        # `num_items_in_batch` counts the tokens of all processes, and DDP averages their gradients.
        return loss * self.accelerator.num_processes / kwargs["num_items_in_batch"]


def _train_on_demonstrations(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, examples: list[Demonstration], settings: dict[str, Any]
) -> None:
    """Train `model` in place. `settings` are fields of `SFTConfig`."""
    dataset = Dataset.from_dict({"input_ids": [e.input_ids for e in examples], "labels": [e.labels for e in examples]})
    with tempfile.TemporaryDirectory() as directory, restore_model_attributes(model), keep_weights_frozen(model):
        args = SFTConfig(**{"output_dir": directory} | get_hardware_defaults(settings) | settings)
        trainer = DemonstrationTrainer(model, args, train_dataset=dataset, processing_class=tokenizer)
        replace_progress_callbacks(trainer, ProgressBarCallback("Warm-up", {"loss": "loss {:.2f}"}))
        try:
            trainer.train()
        finally:
            model.zero_grad()

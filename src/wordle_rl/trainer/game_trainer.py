"""GameTrainer: TRL's GRPOTrainer for multi-turn episodes.

A training step has three stages:

1. `generate_rollouts` samples a group of episodes for each prompt, and `score_rollouts` gives each its reward.
2. `compute_advantages` turns the rewards into advantages, and masks the episodes that the filters drop.
3. `compute_logprobs` runs the forward pass on the sampled tokens. TRL computes the loss from its result.

The loss, the optimizer, checkpoints and data parallelism are TRL's. trl_internals.py makes TRL call the three stages.
With `dynamic_sampling`, dynamic_sampling.py repeats the first stage until enough groups have a gradient.
"""

import sys
import time
from functools import partial
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from torch.nn.functional import pad
from trl.models import unwrap_model_for_generation

from ..advantages import Floats, Scores
from ..budget import clamp_max_tokens, compute_batch_size
from ..callbacks import build_rl_callbacks, replace_progress_callbacks
from ..chat import Chat
from ..models.sampler import LocalSampler
from ..rollout import Episode, Reply, metrics, play_episodes, run_episodes
from ..rollout.rewards import assign_answer_rewards, score_answers
from ..rows import Row
from ..task import Task
from ..tools import Message
from ..utils.errors import ConfigurationError
from .arguments import build_trl_arguments
from .config import GameConfig
from .rewards import sum_weighted_rewards
from .scoring import compute_log_distributions, gather_logprobs
from .trl_internals import Batch, HookedTrainer, get_loss_mask


class GameTrainer(HookedTrainer):
    """`GRPOTrainer` for multi-turn episodes. See docs/api.md#how-gametrainer-differs.

    Args:
        model: A chat model, or the name of one.
        *arguments: The positional arguments of `GRPOTrainer`.
        task: Supplies `train_dataset`, `environment_factory` and `reward_funcs`, where those are omitted.
        **keywords: The keyword arguments of `GRPOTrainer`. `train_dataset` may be a list of rows. `args` is a
            `GameConfig`; with a plain `GRPOConfig`, TRL computes the advantages.
    """

    def __init__(self, model: Any, *arguments: Any, task: Task | None = None, **keywords: Any) -> None:
        trl_arguments = build_trl_arguments(model, *arguments, task=task, **keywords)
        self.task = task
        self.new_env = trl_arguments.pop("new_env")
        reward_names = trl_arguments.pop("reward_names")
        own_tools = trl_arguments.pop("own_tools")
        super().__init__(**trl_arguments)
        for index, name in enumerate(reward_names):
            self.reward_func_names[index] = name or self.reward_func_names[index]
        if task:  # TRL appends an environment's `get_reward`, which must not add to the task's reward
            self.reward_weights[len(reward_names) :] = 0
        self.has_environments |= own_tools is not None
        tools = self.trl_tools if own_tools is None else own_tools
        max_tokens_per_turn = getattr(self.args, "max_tokens_per_turn", None)
        self.chat = Chat(
            self.processing_class, tools, self.chat_template_kwargs, self.eos_token_ids, max_tokens_per_turn
        )
        if max_tokens_per_turn:
            self.limit_completion_length(max_tokens_per_turn)
        self.logprob_diffs: dict[str, list[float]] = {"train": [], "eval": []}  # sampler minus trainer, per token
        self.uses_trl_output_layer = self.accelerator.device.type != "cpu" or self.aux_loss_enabled
        replace_progress_callbacks(self, *build_rl_callbacks())

    # Stage 1: rollouts

    def generate_rollouts(self, rows: list[Row], prompts: list[list[Message]] | None = None) -> list[Episode]:
        """Run one episode for each row to its end, and return the episodes. TRL passes `prompts` for its own rows."""
        self.sync_vllm_weights()
        start_time = time.perf_counter()
        max_tokens = self.max_completion_length or sys.maxsize
        if prompts and self.environments:  # TRL has reset its pool, and appended the observations to `prompts`
            episodes = [
                Episode(env, self.chat.select(row), row, prompt, max_tokens)
                for env, row, prompt in zip(self.environments, rows, prompts, strict=True)
            ]
            self._play(episodes)
        else:
            episodes = run_episodes(self.chat, self.new_env, rows, max_tokens, self._play)
        if self.use_vllm:
            self.vllm_generation.sleep()
        self.rollout_seconds += time.perf_counter() - start_time
        return episodes

    def _play(self, episodes: list[Episode]) -> None:
        """Run new `episodes` to their end."""
        context_length = getattr(self.model.config, "max_position_embeddings", sys.maxsize)
        if self.use_vllm and self.args.vllm_max_model_length:
            context_length = min(context_length, self.args.vllm_max_model_length)
        clamp_max_tokens(episodes, context_length)
        if getattr(self.args, "credit", "game") == "turn":
            for episode in episodes:
                episode.cumulative_rewards = []  # makes the episode record its reward before each turn

        limits = {"mistakes": getattr(self.args, "model_mistakes", ()), "max_turns": self.max_tool_calling_iterations}
        if self._can_use_local_sampler():
            self._run_with_local_sampler(episodes, limits)
        else:  # TRL's sampler synchronises the processes, so each must call it until the last episode ends
            sampler = partial(self._sample_with_trl, dummy_prompt=episodes[0].prompt_ids)
            play_episodes(episodes, sampler, has_active_episodes=_has_active_episodes, **limits)

    def _can_use_local_sampler(self) -> bool:
        """Return whether temperature is the only sampling option, which is all that `LocalSampler` supports."""
        has_logits_processor = self.top_k or self.top_p < 1 or self.min_p or self.repetition_penalty != 1
        has_other_options = set(self.args.generation_kwargs or ()) - {"temperature"}
        has_other_engine = self.use_vllm or self.use_transformers_continuous_batching
        return not (has_logits_processor or has_other_options or has_other_engine)

    def _run_with_local_sampler(self, episodes: list[Episode], limits: dict[str, Any]) -> None:
        """Run the episodes in batches whose KV cache fits in memory."""
        checkpointing = {"gradient_checkpointing_kwargs": self.args.activation_checkpointing_kwargs}
        max_length = max(len(episode.prompt_ids) + episode.max_tokens for episode in episodes)
        with unwrap_model_for_generation(self.model_wrapped, self.accelerator, **checkpointing) as model:
            batch_size = compute_batch_size(model, max_length)
            for start in range(0, len(episodes), batch_size):
                sampler = LocalSampler(model, self.generation_config.temperature)
                play_episodes(episodes[start : start + batch_size], sampler, **limits)

    def _sample_with_trl(self, episodes: list[Episode], dummy_prompt: list[int]) -> list[Reply]:
        """Return each episode's next completion. A process with no active episode sends `dummy_prompt`."""
        contexts = [episode.prompt_ids + episode.ids for episode in episodes]
        replies = self.generate_with_trl(contexts or [dummy_prompt])
        return replies[: len(episodes)]

    def score_rollouts(self, episodes: list[Episode]) -> Floats:
        """Store each episode's rewards on it, and return them unweighted, in the shape (episodes, functions)."""
        rewards_per_func = self.call_reward_funcs(episodes)
        totals = sum_weighted_rewards(rewards_per_func, self.reward_weights).tolist()
        for episode, components, total in zip(episodes, rewards_per_func.tolist(), totals, strict=True):
            episode.rewards = dict(zip(self.reward_func_names, components, strict=True))
            episode.total_reward = total

        # A single-turn win depends only on the task's success function, whatever is optimised.
        if self.task is None:
            assign_answer_rewards(episodes, totals)
        elif self.task.rubric.success_func not in self.reward_funcs:
            score_answers(episodes, self.task)
        elif self.task.environment is None:
            successes = rewards_per_func[:, self.reward_funcs.index(self.task.rubric.success_func)]
            if isinstance(self.args, GameConfig) and np.isnan(successes).any():
                raise ConfigurationError(
                    f"The reward function {self.task.rubric.success} returned NaN or None for an answer. "
                    "Every answer needs a finite reward."
                )
            assign_answer_rewards(episodes, successes.tolist())
        return rewards_per_func

    # Stage 2: advantages

    def compute_advantages(self, batch: Batch, rewards: np.ndarray) -> None:
        """Write the advantages, the loss mask and the loss's denominator into `batch`, and record the metrics.

        `rewards` has the shape (groups, group size). It covers every process, since a group can span two.
        """
        episode_mask = np.ones(rewards.shape, bool)
        if isinstance(self.args, GameConfig):
            cumulative_rewards = gather_object([episode.cumulative_rewards for episode in self.episodes])
            advantages, episode_mask = self.args.compute_advantages_and_mask(
                rewards, cumulative_rewards, self.model.training
            )
            self.scores = Scores(rewards, advantages, episode_mask)  # of every process's latest batch
            self._set_advantages(batch, self.get_local_shard(advantages))
            self.log_advantages(advantages[:, 0].tolist())
        if self.mask_truncated_completions:
            is_truncated = gather_object([episode.truncated for episode in self.episodes])
            episode_mask &= ~np.reshape(is_truncated, episode_mask.shape)
        self._apply_episode_mask(batch, self.get_local_shard(episode_mask.ravel()))
        self._record_batch_metrics(rewards, episode_mask)

    def _set_advantages(self, batch: Batch, advantages: np.ndarray) -> None:
        """Store `advantages`, of shape (episodes, turns or 1), as one value for each episode or for each token."""
        if self.args.credit == "game":
            values = advantages[:, 0].tolist()  # (episodes,)
        else:
            width = batch["completion_ids"].size(1)
            per_token = [e.per_token(per_turn) for e, per_turn in zip(self.episodes, advantages.tolist(), strict=True)]
            values = [row + [0.0] * (width - len(row)) for row in per_token]  # (episodes, tokens)
        batch["advantages"] = torch.tensor(values, device=self.accelerator.device)

    def _apply_episode_mask(self, batch: Batch, episode_mask: np.ndarray) -> None:
        """Remove the episodes where `episode_mask` is False from the loss and from its denominator."""
        batch["tool_mask"] *= torch.tensor(episode_mask, device=self.accelerator.device)[:, None]
        token_count = self.accelerator.reduce(get_loss_mask(batch).sum())  # over all processes
        is_summed = getattr(self.args, "sum_over_tokens", False)
        batch["num_items_in_batch"] = torch.ones_like(token_count) if is_summed else token_count

    # Stage 3: log-probabilities

    def compute_logprobs(
        self, model: Any, batch: Batch, input_ids: torch.Tensor, attention_mask: torch.Tensor, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
        """Return each completion token's log-probability and entropy, both (episodes, tokens), and the MoE router loss.

        Episodes and tokens that cannot change the gradient are skipped.
        """
        has_gradient = self._find_episodes_with_gradient(batch)  # (episodes,)
        loss_mask = get_loss_mask(batch) & has_gradient[:, None]  # (episodes, tokens)
        inputs = (model, input_ids[has_gradient], attention_mask[has_gradient])
        target_mask = loss_mask[has_gradient]
        if self.uses_trl_output_layer:  # it takes less memory on a GPU
            logprobs, entropies, router_loss = self.compute_logprobs_with_trl(*inputs, loss_mask.size(1), **kwargs)
            logprobs, entropies = logprobs[target_mask], entropies[target_mask]
        else:
            logprobs, entropies = self._score_targets(*inputs, target_mask)
            router_loss = None

        sampler_logprobs = batch["sampling_per_token_logps"]  # (episodes, tokens)
        self.logprob_diffs[self.mode] += (sampler_logprobs[loss_mask] - logprobs.detach()).tolist()

        # TRL needs a value at every position. These keep the importance ratio at 1 and the mean entropy unchanged.
        default_logprobs = batch.get("old_per_token_logps", sampler_logprobs.nan_to_num())
        default_entropies = entropies.detach().mean().nan_to_num().expand_as(sampler_logprobs)
        all_logprobs = default_logprobs.masked_scatter(loss_mask, logprobs)
        all_entropies = default_entropies.masked_scatter(loss_mask, entropies)
        return all_logprobs, all_entropies, router_loss

    def _find_episodes_with_gradient(self, batch: Batch) -> torch.Tensor:
        """Return a mask of the episodes with a non-zero advantage, or of all if the loss has another term."""
        advantages = batch["advantages"]
        mask = advantages.reshape(len(advantages), -1).ne(0).any(1)
        has_other_terms = self.beta or self.has_entropy_bonus or self.top_entropy_quantile < 1 or self.aux_loss_enabled
        if has_other_terms or self.use_vllm:  # TRL compares vLLM's log-probabilities with these in every episode
            mask[:] = True
        mask[0] |= ~mask.any()  # the optimizer needs a gradient, even if it is zero
        return mask

    def _score_targets(
        self, model: Any, input_ids: torch.Tensor, attention_mask: torch.Tensor, target_mask: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the log-probability and entropy of the completion tokens in `target_mask`, both (targets,)."""
        prompt_length = input_ids.size(1) - target_mask.size(1)
        target_mask = pad(target_mask, (prompt_length, 0))  # (episodes, prompt and completion tokens)
        chunks, indices = compute_log_distributions(model, input_ids, attention_mask, target_mask, self.temperature)
        with torch.set_grad_enabled(self.has_entropy_bonus):
            entropies = -torch.cat([torch.einsum("pv,pv->p", chunk.softmax(-1), chunk) for chunk in chunks])
        target_ids = input_ids[target_mask]  # (targets,)
        return gather_logprobs(chunks, indices, target_ids), entropies[indices]

    # Logging

    def _record_batch_metrics(self, rewards: np.ndarray, episode_mask: np.ndarray) -> None:
        """Record the metrics of all sampled episodes, so that dynamic sampling's filter does not bias them."""
        stats = gather_object([metrics.compute_episode_stats(episode) for episode in self.sampled_episodes])
        is_selected = None
        if self.is_selected is not None:
            is_selected = np.array(gather_object(self.is_selected.tolist()))  # (sampled groups,)
            totals = gather_object([episode.total_reward for episode in self.sampled_episodes])
            rewards = np.reshape(totals, (len(is_selected), -1))
            self.replace_recorded(metrics.compute_reward_metrics(stats, rewards))  # TRL saw only the batch
        if self.model.training:
            self.state.num_input_tokens_seen += sum(entry.prompt_tokens + entry.sampled_tokens for entry in stats)
        self.record(metrics.compute_batch_metrics(stats, rewards, episode_mask, is_selected))
        self.record({"perf/rollout_s": self.rollout_seconds})

    def train(self, *args: Any, **kwargs: Any) -> Any:
        self.logprob_diffs["train"].clear()  # an interrupted step may have left entries
        return super().train(*args, **kwargs)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        """Add the sampler-trainer KL estimates, the timings and the optimizer's metrics to `logs`, and log them."""
        logprob_diffs = self.logprob_diffs[self.mode]
        self.record(metrics.compute_kl_metrics(gather_object(logprob_diffs)))
        logprob_diffs.clear()
        if "loss" in logs:  # a training step, not the final summary
            means = self.get_metric_means()
            logs |= metrics.compute_speed_metrics(means, means.get("step_time", np.nan))
            logs["global_step"] = self.state.global_step
            logs["optim/lr"] = logs["learning_rate"]
            logs["optim/grad_norm"] = logs["grad_norm"]
            # A fused Adam skips an fp16 overflow inside its own step, where Accelerate does not see it.
            has_loss_scaling = self.accelerator.scaler is not None
            logs["bench/skipped_step"] = float(has_loss_scaling and not np.isfinite(logs["grad_norm"]))
        super().log(logs, start_time)


def _has_active_episodes(active_episodes: list[Episode]) -> bool:
    """Return whether any process has an active episode."""
    return any(gather_object([bool(active_episodes)]))

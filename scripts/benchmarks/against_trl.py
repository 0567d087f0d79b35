"""Measure episodes per second of GameTrainer and the unmodified GRPOTrainer, with the same weights and settings.

The trainers run one after the other, each in a new process, so that peak memory is measured separately. The first step
is timed only if it is the only one. With --continuous-batching, the ratio is to the faster of GRPOTrainer's two
samplers. Any setting of `wordle-rl train` may follow the options, as key=value. Run it as `python -m
scripts.benchmarks.against_trl`.
"""

import argparse
import functools
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import fields
from typing import Any
from unittest.mock import patch

from wordle_rl.config import RunConfig, load_config, parse_overrides

from .workloads import compute_alternating_rewards, generate_text_turns, score_as_text

STOCK, CONTINUOUS, OURS = "GRPOTrainer", "GRPOTrainer with continuous batching", "GameTrainer"
# By default, its cache takes 60% of the free memory.
CONTINUOUS_BATCHING_CONFIG = {"num_blocks": 64, "max_batch_tokens": 512}
THROUGHPUT, PEAK_MEMORY = "episodes a second", "peak MiB"
METRIC_FUNCTIONS = ("compute_episode_stats", "compute_episode_metrics", "compute_trl_metrics")


def save_sft_model(config: RunConfig, model_directory: str) -> None:
    from wordle_rl import recipe

    model, tokenizer = recipe.load_initial_model(config)
    recipe.train_sft(config, model, tokenizer).save_pretrained(model_directory)
    tokenizer.save_pretrained(model_directory)


def make_trainer(name: str, config: RunConfig, model_directory: str, no_ties: bool) -> Any:
    """Build the trainer called `name`. With `no_ties`, the rewards are synthetic and every group is trained on."""
    from datasets import Dataset
    from transformers import PrinterCallback
    from trl import GRPOConfig, GRPOTrainer

    from wordle_rl import GameTrainer, recipe
    from wordle_rl.models import load_model
    from wordle_rl.rows import TextPrompt
    from wordle_rl.scripted import generate_example_episodes

    task = config.loaded_task
    model, tokenizer = load_model(model_directory, tools=task.uses_tools)
    max_tokens = recipe.resolve_max_tokens(config, tokenizer)
    example_episodes = generate_example_episodes(task, 64)
    args = recipe.build_game_config(
        config,
        output_dir=tempfile.mkdtemp(dir=model_directory),
        max_completion_length=max_tokens,
        # Without this limit, GRPOTrainer would keep generating after an episode's end, up to max_completion_length.
        max_tool_calling_iterations=max((episode.turns for episode in example_episodes), default=None),
        save_strategy="no",
        disable_tqdm=True,
    )
    rows = task.split("train")
    reward_func: Any = compute_alternating_rewards if no_ties else recipe.build_reward_func(config)
    environment: dict[str, Any] = {"task": task}
    if name != OURS:
        derived_names = ("generation_batch_size", "gradient_checkpointing", "gradient_checkpointing_kwargs")
        names = [field.name for field in fields(GRPOConfig) if field.init and field.name not in derived_names]
        settings = {field_name: getattr(args, field_name) for field_name in names}
        if name == CONTINUOUS:
            settings["use_transformers_continuous_batching"] = True
            settings["transformers_continuous_batching_config"] = CONTINUOUS_BATCHING_CONFIG
        environment = {"environment_factory": task.environment}
        if task.action_format == "text":
            settings["max_completion_length"] = config.max_tokens_per_turn or max_tokens
            environment = {"rollout_func": functools.partial(generate_text_turns, config, max_tokens)}
        if task.environment is None and isinstance(rows[0]["prompt"], TextPrompt):
            reward_func = functools.partial(score_as_text, reward_func, tokenizer)
        args = GRPOConfig(**settings)
    trainer_class = GameTrainer if name == OURS else GRPOTrainer
    trainer = trainer_class(
        recipe.cast_frozen_weights(config, model),
        reward_func,
        args,
        rows if name == OURS else Dataset.from_list(rows),
        processing_class=tokenizer,
        peft_config=recipe.build_lora_config(config, model),
        **environment,
    )
    trainer.remove_callback(PrinterCallback)
    return trainer


def measure(name: str, config: RunConfig, model_directory: str, no_ties: bool) -> dict[str, float]:
    """Train with the trainer called `name`, and return each measurement under its printed label."""
    from transformers import TrainerCallback

    from wordle_rl.pocket import apply_off_topic_decay
    from wordle_rl.rollout import metrics

    from .flops import FlopCounter, measure_peak_flops

    step_end_times: list[float] = []
    metric_durations: list[float] = []

    class StepTimer(TrainerCallback):
        def on_train_begin(self, *args: Any, **kwargs: Any) -> None:
            if config.steps == 1:
                self.on_step_end()

        def on_step_end(self, *args: Any, **kwargs: Any) -> None:
            if not step_end_times:
                flop_counter.total = 0
            step_end_times.append(time.perf_counter())

    def add_timer(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            start_time = time.perf_counter()
            result = function(*args, **kwargs)
            if step_end_times:
                metric_durations.append(time.perf_counter() - start_time)
            return result

        return wrapper

    trainer = make_trainer(name, config, model_directory, no_ties)
    flop_counter = FlopCounter(trainer.model)
    trainer.add_callback(StepTimer())
    trainer.log = add_timer(trainer.log)  # the KL estimates, metrics.jsonl and the health check
    with ExitStack() as stack:
        for function_name in METRIC_FUNCTIONS:
            stack.enter_context(patch.object(metrics, function_name, add_timer(getattr(metrics, function_name))))
        # GameTrainer applies this decay itself. Without it GRPOTrainer would learn less, and generate other episodes.
        decay = config.off_topic_decay if name != OURS else 0
        stack.enter_context(apply_off_topic_decay(trainer.model, decay))
        trainer.train()

    step_logs = trainer.state.log_history[:-1]
    seconds = step_end_times[-1] - step_end_times[0]
    rss_units_per_mib = 2**20 if sys.platform == "darwin" else 2**10
    peak_flops = measure_peak_flops(trainer.model.dtype, trainer.model.device)
    results = {
        THROUGHPUT: (len(step_end_times) - 1) * trainer.args.generation_batch_size / seconds,
        PEAK_MEMORY: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / rss_units_per_mib,
        "mean reward": statistics.fmean(logs["reward"] for logs in step_logs),
        "tool calls an episode": statistics.fmean(logs.get("tools/call_frequency", 0) for logs in step_logs),
        "% of time on metrics": 100 * sum(metric_durations) / seconds,
        "sampled tokens an episode": statistics.fmean(logs["completions/mean_length"] for logs in step_logs),
    }
    if name == OURS:  # the stock trainer's fused output layer is not a call that the counter sees
        results["% of the peak matrix-product rate"] = 100 * flop_counter.total / seconds / peak_flops
    return results


def run_in_new_process(function: Callable[..., Any], *args: Any) -> Any:
    """Return `function(*args)`, computed in a spawned process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="pocket")
    parser.add_argument("--steps", type=int, help="steps in each round; by default, those of the config")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--no-ties", action="store_true", help="use synthetic rewards, so that no group is skipped")
    parser.add_argument("--continuous-batching", action="store_true", help="also time TRL's other sampler")
    parser.add_argument("--no-stock", action="store_true", help="time only GameTrainer")
    parser.add_argument("overrides", nargs="*")
    options = parser.parse_intermixed_args()
    steps_override = {"steps": options.steps} if options.steps else {}
    config = load_config(options.config, parse_overrides(options.overrides) | steps_override)
    if config.steps < 1:
        parser.error(f"--steps must be at least 1, but it is {config.steps}")

    stock_names = [STOCK, CONTINUOUS] if options.continuous_batching else [STOCK]
    names = [OURS] if options.no_stock else [*stock_names, OURS]
    with tempfile.TemporaryDirectory() as model_directory:
        run_in_new_process(save_sft_model, config, model_directory)
        rounds = [
            {name: run_in_new_process(measure, name, config, model_directory, options.no_ties) for name in names}
            for _ in range(options.rounds)
        ]
    for name in names:
        medians = {label: statistics.median(result[name][label] for result in rounds) for label in rounds[0][name]}
        print(f"{name}:", ", ".join(f"{value:.4g} {label}" for label, value in medians.items()))
    if options.no_stock:
        return
    fastest_name = max(stock_names, key=lambda name: statistics.median(result[name][THROUGHPUT] for result in rounds))
    for label in (THROUGHPUT, PEAK_MEMORY):
        ratios = [result[OURS][label] / result[fastest_name][label] for result in rounds]
        print(f"{label}: {statistics.median(ratios):.2f} times stock ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()

"""What against_trl.py needs beyond the package's tasks: free text, and plain-text turns on the stock trainer."""

import random
from typing import Any

from wordle_rl import Task
from wordle_rl.config import RunConfig


def compute_alternating_rewards(prompts: list[Any], **kwargs: Any) -> list[float]:
    """Return 0, 1, 0, 1, ..., so that no group has zero variance."""
    return [float(index % 2) for index in range(len(prompts))]


def score_as_text(reward_func: Any, tokenizer: Any, completion_ids: list[list[int]], **kwargs: Any) -> list[float]:
    """Call `reward_func` with strings, as a task with string prompts expects. The stock trainer passes messages."""
    texts = [text.removesuffix(tokenizer.eos_token) for text in tokenizer.batch_decode(completion_ids)]
    return reward_func(**kwargs | {"completions": texts, "completion_ids": completion_ids})


STORY_ROWS = [{"prompt": [{"role": "user", "content": f"Write a story about {n} foxes."}]} for n in range(2, 102)]
free_text = Task(rows={"train": STORY_ROWS[10:], "test": STORY_ROWS[:10]}, reward=compute_alternating_rewards)


def generate_text_turns(config: RunConfig, max_tokens: int, prompts: list[Any], trainer: Any) -> dict[str, Any]:
    """Play plain-text turns with the stock trainer's sampler, as its `rollout_func`. Its own loop needs tool calls."""
    from wordle_rl import recipe
    from wordle_rl.rollout import Episode, Reply, play_episodes, run_episodes

    def sample(episodes: list[Episode]) -> list[Reply]:
        completions, _, _ = trainer._generate_single_turn([e.prompt_ids + e.ids for e in episodes], None, 1)
        return [Reply(ids) for ids in completions]

    task, chat = config.loaded_task, recipe.build_chat(config, trainer.processing_class)
    group_rows = random.choices(task.get_rows("train"), k=len(prompts) // config.group_size)
    rows = [row for row in group_rows for _ in range(config.group_size)]
    episodes = run_episodes(chat, task.new_env, rows, max_tokens, lambda batch: play_episodes(batch, sample))
    return {
        "prompt_ids": [episode.prompt_ids for episode in episodes],
        "completion_ids": [episode.ids for episode in episodes],
        "env_mask": [episode.mask for episode in episodes],
        "logprobs": None,
    }

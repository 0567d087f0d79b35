"""Run the benchmarks of docs/results.md, or only the named parts. Run nothing else on the machine meanwhile."""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path

TRAINED, JSON, HINT = "runs/benchmark/trained", "runs/benchmark/json", "runs/benchmark/hint"
# Plain Wordle in the model's own tool-call format, with all the weights trained in fp32.
PLAIN = "--config smollm2 task=wordle chat_format=own lora_rank=null lora_layers=null precision=fp32 micro_batch=4"
PLAIN_SFT = "warmup.teacher=consistent warmup.steps=25 warmup.games=4 warmup.learning_rate=3e-4"
REASONING, TEXT_TURNS = "runs/benchmark/reasoning", "runs/benchmark/text-turns"
REASONING_RUN = f"--out {REASONING} --config reasoning"
REASONING_STEP = "against_trl.py --config reasoning --steps 1 --continuous-batching warmup.steps=0"
LORA = "--config smollm2 chat_format=own lora_layers=null precision=fp32 micro_batch=8"
FREE_TEXT = f"against_trl.py --steps 1 --no-ties {LORA} task=scripts.benchmarks.workloads:free_text warmup.steps=0"
SECRETARY = f"{LORA} task=examples.textarena_game:task max_tokens_per_turn=16 groups=2 learning_rate=1e-5"

# Maps a part to the `wordle-rl train` arguments that build its model, if it needs one, and to its benchmark command.
PARTS = {
    "whole-run": ("", "against_trl.py"),
    "first-steps": ("", "against_trl.py --steps 11 --rounds 3"),
    "trained": (f"--out {TRAINED}", f"against_trl.py --steps 11 --rounds 3 model={TRAINED} warmup.steps=0"),
    "example": ("", "against_trl.py task=examples.safe:task"),
    "mastermind": ("", "against_trl.py --steps 11 task=examples.mastermind:task"),
    "free-text": ("", f"{FREE_TEXT} groups=6 max_tokens=96 --continuous-batching"),
    "short-text": ("", f"{FREE_TEXT} groups=2 max_tokens=128 --no-stock"),
    "long-text": ("", f"{FREE_TEXT} groups=2 max_tokens=512 --no-stock"),
    "larger-model": ("", f"{FREE_TEXT} groups=2 max_tokens=128 model=HuggingFaceTB/SmolLM2-360M-Instruct --no-stock"),
    "reasoning-start": (REASONING_RUN, f"{REASONING_STEP} model={REASONING}/checkpoints/warm-start"),
    "reasoning-end": (REASONING_RUN, f"{REASONING_STEP} model={REASONING}"),
    "text-turns": (
        f"--out {TEXT_TURNS} --steps 0 {SECRETARY} warmup.steps=12 warmup.games=2 eval_games=1",
        f"against_trl.py --steps 1 --no-ties {SECRETARY} model={TEXT_TURNS} warmup.steps=0",
    ),
    "json": (
        f"--out {JSON} --steps 0 {PLAIN} {PLAIN_SFT} eval_games=1",
        f"against_trl.py --steps 1 --no-ties {PLAIN} model={JSON} warmup.steps=0 groups=2 learning_rate=1e-5",
    ),
    "hint": (
        f"--out {HINT} --config smollm2 --steps 0 eval_games=1",
        f"against_trl.py --config smollm2 --steps 1 --no-ties model={HINT} warmup.steps=0",
    ),
    "busy": ("", "busy.py"),
    "commands": ("", "commands.py"),
    "docs": ("", "docs.py"),
    "server": ("", "server.py"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    names = parser.parse_args().parts or list(PARTS)
    if unknown_names := set(names) - PARTS.keys():
        parser.error(f"there is no part {unknown_names.pop()!r}. Choose from: {', '.join(PARTS)}")
    for name in names:
        train_arguments, command = PARTS[name]
        print(f"\n== {name}: scripts/benchmarks/{command}", flush=True)
        if train_arguments:
            train_command = [sys.executable, "-m", "wordle_rl", "train", "--resume", *shlex.split(train_arguments)]
            subprocess.run(train_command, check=True, stdout=subprocess.DEVNULL)
        script, *arguments = shlex.split(command)
        subprocess.run([sys.executable, "-m", f"scripts.benchmarks.{Path(script).stem}", *arguments], check=True)


if __name__ == "__main__":
    main()

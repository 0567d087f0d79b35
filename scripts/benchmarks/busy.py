"""Time the default run with its default threads, with one and with all, on an idle machine and beside a busy process.

Each argument adds a candidate, as environment variables: `GOMP_SPINCOUNT=10000` or `OMP_WAIT_POLICY=passive`.
"""

import argparse
import hashlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

REFERENCES = {"one thread": "OMP_NUM_THREADS=1", "all threads": "GOMP_SPINCOUNT=300000"}  # GNU OpenMP's own spin count


@contextmanager
def run_busy_processes(count: int) -> Iterator[None]:
    """Keep `count` single-threaded processes computing inside the block."""
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def measure_run(variables: str, steps: int) -> tuple[float, str]:
    """Return the seconds that a run takes after its imports, and a hash of its weights."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "GOMP_", "MKL_"))}
    environment |= dict(pair.split("=", 1) for pair in variables.split())
    with tempfile.TemporaryDirectory() as directory:
        # SFT and the evaluation shrink with RL, so that each keeps about its share of the default run's 300 steps.
        sizes = [f"steps={steps}", f"warmup.steps={max(1, steps // 4)}", f"eval_games={steps}"]
        command = [sys.executable, "-m", "wordle_rl", "train", "--out", directory, *sizes]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        if result.returncode:
            sys.exit(f"The run with {variables!r} failed:\n{result.stderr[-2000:]}")
        seconds = time.time() - Path(directory, "config.yaml").stat().st_mtime
        return seconds, hashlib.sha256(Path(directory, "model/model.safetensors").read_bytes()).hexdigest()[:8]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("candidates", nargs="*", metavar="NAME=VALUE")
    parser.add_argument("--steps", type=int, default=30, help="RL steps; the default run has 300")
    parser.add_argument("--busy", type=int, nargs="+", default=[0, 1], help="the counts of busy processes to try")
    parser.add_argument("--rounds", type=int, default=3, help="the time is the median of this many runs")
    options = parser.parse_args()
    candidates = REFERENCES | {"default": ""} | {variables: variables for variables in options.candidates}
    for busy_count in options.busy:
        with run_busy_processes(busy_count):
            rounds = [
                {name: measure_run(variables, options.steps) for name, variables in candidates.items()}
                for _ in range(options.rounds)
            ]
        times = {name: sorted(results[name][0] for results in rounds) for name in candidates}
        best_seconds = min(statistics.median(times[name]) for name in REFERENCES)
        print(f"Busy processes: {busy_count}. The ratio is to the faster of the first two rows.")
        for name, seconds in times.items():
            ratio, spread = statistics.median(seconds) / best_seconds, f"{seconds[0]:.1f} to {seconds[-1]:.1f} s"
            weights_hashes = {results[name][1] for results in rounds}
            print(f"  {name:<28} {ratio:5.2f} ({spread})  weights", *weights_hashes, flush=True)


if __name__ == "__main__":
    main()

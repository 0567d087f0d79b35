"""Simulate Colab: a standalone notebook installs the course on top of Colab's Python and package versions.

It downloads several GB, so only `make test-colab` runs it. The wheel is built from the working tree, and the git URL
gives the last commit.
"""

import os
import shutil
import subprocess
import sys

import nbclient
import nbformat
import pytest
from docs_build.colab import Address, add_colab_cells
from docs_build.notebook import read_notebook
from docs_helpers import COLAB_VERSIONS, LESSONS, ROOT, new_code_cell, read_colab_versions, read_lesson_extras
from nbformat.v4 import new_notebook

pytestmark = pytest.mark.colab

# Colab's kernel may have loaded these before the first cell. If pip replaces one, the set-up cell raises.
PRELOAD_MODULES = "import numpy, pandas, pyarrow"
CHECK_ENVIRONMENT = f"""
import importlib.metadata, sys, torchvision, wordle_rl
assert sys.version_info[:2] == (3, 13)
assert wordle_rl.__file__.startswith(sys.prefix)
for name, expected_version in {read_colab_versions()}.items():
    assert importlib.metadata.version(name) == expected_version, f"The install replaced {{name}} {{expected_version}}."
"""
# These compare the sampler's and the trainer's log-probabilities and gradients with the plain model's and TRL's.
NUMERICAL_TESTS = [
    "tests/unit/models",
    "tests/unit/trainer",
    "tests/integration/test_trainer.py",
    "tests/integration/test_llm.py",
]


def run_uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", directory, ROOT], check=True)
    [path] = directory.glob("*.whl")
    return path


@pytest.fixture(scope="module")
def environment_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("environment")
    run_uv("venv", "--no-project", "--python", os.environ.get("COLAB_PYTHON", "3.13"), directory)
    yield directory
    shutil.rmtree(directory)


@pytest.fixture
def colab_python(environment_directory, monkeypatch):
    """The shared environment's interpreter. `--exact` undoes the previous test's install, including its extras."""
    python = environment_directory / "bin" / "python"
    run_uv("pip", "install", "--exact", "--python", python, "-r", COLAB_VERSIONS)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each kernel compiles torch's modules again
    monkeypatch.setenv("PATH", str(python.parent), prepend=os.pathsep)
    monkeypatch.setenv("WORDLE_RL_SHORT", "1")
    return python


@pytest.fixture
def run_notebook(colab_python, environment_directory, tmp_path, monkeypatch):
    """Return a function that runs a notebook in a new kernel, in `tmp_path`, and then checks the installed versions."""
    subprocess.run([colab_python, "-m", "ipykernel", "install", "--sys-prefix", "--name", "colab"], check=True)
    monkeypatch.setenv("JUPYTER_PATH", str(environment_directory / "share" / "jupyter"))

    def run(notebook):
        notebook.cells = [new_code_cell(PRELOAD_MODULES), *notebook.cells, new_code_cell(CHECK_ENVIRONMENT)]
        nbclient.execute(notebook, tmp_path, kernel_name="colab", timeout=600)

    return run


def test_logprobs_and_gradients_are_correct(colab_python, wheel):
    run_uv("pip", "install", "--python", colab_python, "-c", COLAB_VERSIONS, wheel, "pytest", "nbmake", "hypothesis")
    subprocess.run([colab_python, "-m", "pytest", "-p", "no:cacheprovider", *NUMERICAL_TESTS], cwd=ROOT, check=True)


def test_git_url_installs_with_extras(run_notebook):
    imports = new_code_cell("import tinker, wordle_rl.remote, wordle_rl.server\nfrom wordle_rl import GameTrainer")
    metadata = nbformat.from_dict({"wordle_rl": {"extras": read_lesson_extras()}})
    notebook = new_notebook(cells=[imports], metadata=metadata)
    run_notebook(add_colab_cells(LESSONS[0], notebook, Address(ROOT.as_uri())))


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_lesson_runs_from_wheel_without_restart(run_notebook, lesson, wheel, tmp_path):
    shutil.copy(wheel, tmp_path)
    run_notebook(add_colab_cells(lesson, read_notebook(lesson), Address("")))

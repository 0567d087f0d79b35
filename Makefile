PYTHON ?= python3
BIN := .venv/bin
DEVELOPMENT := .venv/installed-dev .venv/installed-docs .venv/installed-examples .venv/installed-openenv .venv/installed-tinker
SKYRL_PYTHON ?= 3.12
COLAB_PYTHON ?= 3.13
VLLM_BUILD ?= build/vllm
NEW_PYTHON ?= 3.12
TRAINER_TESTS := tests/unit/trainer $(patsubst %,tests/integration/test_%.py,trainer advantage_filters llm model_state prompt_formats)

.PHONY: train test test-quick lint docs notebooks colab test-colab lab skyrl benchmark dist
.PHONY: test-tinker test-river test-newest test-vllm test-gpu test-release test-zensical

train: .venv/installed
	$(BIN)/wordle-rl train $(ARGS)

test: lint
	WORDLE_RL_SHORT=1 OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

test-quick: $(DEVELOPMENT)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile tests/unit $(ARGS)

lint: $(DEVELOPMENT)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

docs: .venv/installed-docs
	$(BIN)/python scripts/build_docs.py

notebooks: $(DEVELOPMENT)
	$(BIN)/python scripts/build_docs.py --execute $(LESSON)

dist: | $(BIN)/python
	$(BIN)/python -m pip wheel --no-deps --wheel-dir dist .

colab: .venv/installed-docs
	$(BIN)/python scripts/build_docs.py --colab

# Installs Colab's versions into a fresh environment and runs every lesson there, which is too slow for `make test`.
test-colab: $(DEVELOPMENT)
	COLAB_PYTHON=$(COLAB_PYTHON) $(BIN)/pytest -m colab tests/docs/test_docs_colab_install.py $(ARGS)

# Zensical succeeds Material for MkDocs. Its newest release gets an environment of its own.
test-zensical: $(DEVELOPMENT)
	$(BIN)/uv venv --clear --python $(BIN)/python build/zensical
	$(BIN)/uv pip install --python build/zensical zensical
	PATH="$(CURDIR)/build/zensical/bin:$$PATH" $(BIN)/pytest -m zensical tests/docs/test_docs_zensical.py $(ARGS)

# A Tinker-compatible server on this machine, and a pocket model after SFT for it to train.
skyrl: build/skyrl/installed .venv/installed-tinker
	$(BIN)/wordle-rl train --out runs/warm --resume --steps 0 warmup.steps=300
	$(BIN)/python scripts/setup/skyrl_server.py runs/warm/model $(ARGS)

test-tinker: build/skyrl/installed $(DEVELOPMENT)
	$(BIN)/pytest -m skyrl tests/integration/test_skyrl.py $(ARGS)

# That environment holds only the package's dependencies, so one build serves any checkout.
# Its C++ runtime is loaded first, or torch would load the system's, which may be too old for oneDNN.
test-vllm: $(VLLM_BUILD)/installed
	PYTHONPATH="$(CURDIR)/src" LD_PRELOAD="$(abspath $(VLLM_BUILD))/env/lib/libstdc++.so.6" \
		$(VLLM_BUILD)/env/bin/pytest -m vllm tests/integration/test_vllm.py $(ARGS)

test-gpu: .venv/installed-dev
	$(BIN)/pytest -m gpu tests/integration/test_gpu.py $(ARGS)

# Installs a wheel, and the last commit by its git URL, outside the checkout. Both borrow .venv's libraries.
test-release: .venv/installed-dev
	$(BIN)/pytest -m release tests/integration/test_release.py $(ARGS)

# River's client needs Python 3.12, and so may the newest torch. Each of these gets a fresh environment with it.
test-river: .venv/installed-uv
	$(BIN)/uv venv --clear --python $(NEW_PYTHON) build/river
	$(BIN)/uv pip install --python build/river -e '.[river]' pytest nbmake hypothesis
	build/river/bin/pytest tests/integration/test_river.py $(ARGS)

# The second install does not name the course, so its ranges do not hold it back.
test-newest: .venv/installed-uv
	$(BIN)/uv venv --clear --python $(NEW_PYTHON) build/newest
	$(BIN)/uv pip install --python build/newest -e '.[tinker]' pytest nbmake hypothesis
	$(BIN)/uv pip install --python build/newest --upgrade trl transformers torch tinker
	$(BIN)/uv pip freeze --python build/newest | grep -E '^(trl|transformers|torch|tinker)=='
	WORDLE_RL_SHORT=1 build/newest/bin/pytest $(TRAINER_TESTS) tests/integration/test_tinker.py tests/unit/backend/test_tinker.py $(ARGS)

benchmark: $(DEVELOPMENT)
	$(BIN)/python scripts/benchmarks/run_all.py $(ARGS)

lab: .venv/installed-lab .venv/installed-openenv .venv/installed-tinker
	$(BIN)/jupyter lab --ip 127.0.0.1 --LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate notebooks

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "Python 3.11 or newer is needed: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -c constraints.txt -e .
	touch $@

# The docs need neither the package nor torch, so this installs the extra's own list and no more.
.venv/installed-docs: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]["docs"], sep="\n")' > .venv/docs.txt
	$(BIN)/python -m pip install -c constraints.txt -r .venv/docs.txt
	touch $@

.venv/installed-uv: constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -c constraints.txt uv
	touch $@

# SkyRL needs Python 3.12 and other versions of our libraries, so it gets an environment of its own.
build/skyrl/installed: | .venv/installed-dev
	$(BIN)/uv venv --clear --python $(SKYRL_PYTHON) build/skyrl
	$(BIN)/uv pip install --python build/skyrl 'skyrl[tinker,jax]==0.5.0' tinker==0.27.2 'jax<0.12' 'jaxlib<0.12'
	touch $@

# vLLM for the CPU, from its source release. docs/gpus.md lists the script's variables.
$(VLLM_BUILD)/installed:
	scripts/setup/build_vllm.sh $(VLLM_BUILD)
	touch $@

# One extra of pyproject.toml, such as .venv/installed-gpu.
.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -c constraints.txt -e '.[$*]'
	touch $@

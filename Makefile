PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
DEMO_MODEL := HuggingFaceTB/SmolLM2-135M-Instruct
# The git revisions that the protos must stay compatible with.
RELEASES ?= HEAD
SEED ?= 1
# Three processes keep two cores busy, since many tests wait for a timeout or another process.
# SHUFFLE=<seed> runs the files, and the tests within each, in a random order.
PYTEST := $(BIN)/python -m pytest --numprocesses 3 --no-loadscope-reorder $(if $(SHUFFLE),--random-order-seed $(SHUFFLE))

.PHONY: demo test test-all chaos install lint format protos stubs benchmark gpu-check

demo: install
	@echo "1. Submit a small model. Greenroom downloads it, shrinks it, deploys it and tests it."
	$(BIN)/greenroom submit $(DEMO_MODEL)
	@echo
	@echo "2. Chat. It plays a lighthouse keeper, who is asked: Is it always this cold up here?"
	$(BIN)/greenroom chat --conversation examples/conversation.json
	@echo
	@echo "3. Would a higher temperature be better? Both variants play ten scenes, and their replies are checked."
	@echo "   (Greenroom keeps running afterwards. '$(BIN)/greenroom status' has its web app, and 'down' stops it.)"
	@mkdir -p build
	$(BIN)/greenroom eval $(DEMO_MODEL) --baseline $(DEMO_MODEL) --vary temperature=3 --limit 10 --report build/report.html || test $$? = 3

test: install
	$(PYTEST) -m "not long$(if $(SLOW),, and not slow)"

test-all: install
	$(PYTEST)

chaos: install
	CHAOS_WHOLE=1 CHAOS_SEED=$(SEED) REQUIRE_REAL_PARTS=1 $(BIN)/python -m pytest --capture no tests/chaos

install: $(VENV)/installed-test

$(VENV)/installed-%: pyproject.toml scripts/install.py
	$(PYTHON) scripts/install.py $(VENV) --editable ".[$*]"
	@echo > $@

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/protos.py check $(addprefix --against ,$(RELEASES))

format: $(VENV)/installed-lint
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

protos: $(VENV)/installed-lint
	$(BIN)/python scripts/protos.py generate

stubs: $(VENV)/installed-lint
	$(BIN)/python scripts/stubs.py $(LANGUAGES)

benchmark: install
	$(BIN)/python benchmarks/best_of_n.py
	$(BIN)/python benchmarks/engine_limits.py
	$(BIN)/python benchmarks/serving.py
	$(BIN)/python benchmarks/evaluation.py
	$(BIN)/python benchmarks/ratings.py
	$(BIN)/python benchmarks/submit_overhead.py
	$(BIN)/python benchmarks/quantize_speed.py
	$(BIN)/python benchmarks/quantize_quality.py
	$(BIN)/python benchmarks/merging.py
	$(BIN)/python -m benchmarks.scale

# Installs and downloads nothing. It needs torch, triton, numba, transformers, safetensors and pytest.
gpu-check: GPU_PYTHON = $(if $(wildcard $(BIN)/python*),$(BIN)/python,$(PYTHON))
gpu-check:
	HF_HUB_OFFLINE=1 $(GPU_PYTHON) -m pytest --noconftest tests/libs/kernels tests/libs/engine
	PYTHONPATH=libs $(GPU_PYTHON) benchmarks/quantize_kernels.py
	PYTHONPATH=libs:services $(GPU_PYTHON) benchmarks/gpu_checkpoint.py
	PYTHONPATH=libs $(GPU_PYTHON) benchmarks/gpu_serving.py

PYTHON ?= python3
BIN := .venv/bin

.PHONY: install sgkit demo test test-gpu lint validate installation bench bench-gpu

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# sgkit's pins do not fit distgen's, so it has an environment of its own.
sgkit: .venv-sgkit/installed

.venv-sgkit/installed: examples/sgkit/requirements.txt
	$(PYTHON) -m venv .venv-sgkit
	.venv-sgkit/bin/pip install --quiet --no-compile --requirement $<
	touch $@

demo: install
	$(BIN)/distgen simulate --samples 3000 --variants 5000 --out build/demo/cohort --overwrite
	$(BIN)/distgen import build/demo/cohort --out build/demo/cohort.vcz --overwrite
	$(BIN)/distgen knn build/demo/cohort.vcz --test 0.2 --out build/demo/run --overwrite

test: install
	$(BIN)/pytest

test-gpu: install
	DISTGEN_DEVICE=cuda TRITON_INTERPRET=0 $(BIN)/pytest tests $(addprefix validation/test_,known_answers.py kernel_error.py gennet.py)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

validate: install
	$(BIN)/pytest validation

installation:
	validation/installation.sh

bench: install
	$(BIN)/python -m benchmarks $(ARGS)

bench-gpu: install
	$(BIN)/python -m benchmarks --gpu $(ARGS)

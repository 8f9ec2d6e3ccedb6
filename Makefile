PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-pretrained lint benchmark

demo: $(VENV)/.installed
	$(BIN)/python -m experiments.hiwl_demo

test: $(VENV)/.installed
	$(BIN)/pytest

test-pretrained: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable ".[perceptual]"
	$(BIN)/pytest -m pretrained

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(VENV)/.installed
	$(BIN)/python benchmarks/hiwl_128.py

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[test]"
	touch $@

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-pretrained lint benchmark accelerator-check

demo: $(VENV)/.installed output/coffee.jpg output/demo.key
	$(BIN)/hiwl embed output/coffee.jpg --output output/marked.jpg --text "my photo" --key output/demo.key --overwrite
	$(BIN)/hiwl read output/marked.jpg --key output/demo.key
	$(BIN)/hiwl stress output/coffee.jpg --output output/stress.png --key output/demo.key --overwrite
	$(BIN)/python -m experiments.hiwl_demo
	$(BIN)/capacity demo

test: $(VENV)/.installed
	$(BIN)/pytest --numprocesses=2 --dist=loadfile

test-pretrained: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable ".[perceptual]"
	$(BIN)/pytest -m pretrained

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(VENV)/.installed
	$(BIN)/python benchmarks/hiwl_128.py
	$(BIN)/python benchmarks/files.py
	$(BIN)/python benchmarks/commands.py
	$(BIN)/python benchmarks/spread.py --gigabytes=1

# It installs nothing, so that it runs where there is no network: in the virtual environment, or else in $(PYTHON).
accelerator-check:
	$(firstword $(wildcard $(BIN)/python) $(PYTHON)) -m benchmarks.accelerator

output/demo.key: | $(VENV)/.installed
	$(BIN)/hiwl keygen $@

# Rachel Michetti's CC0 photo, which scikit-image ships.
output/coffee.jpg: | $(VENV)/.installed
	mkdir -p output
	$(BIN)/python -c "from PIL import Image; from skimage import data; Image.fromarray(data.coffee()).save('$@', quality=92)"

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[test]"
	touch $@

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
FOLDERS := api core pipeline schemes sinks sql taps

# A strict editable install links each source file, so it is made again when the list changes.
LINKED := $(VENV)/linked-$(firstword $(shell find $(FOLDERS) -name '*.py' | sort | cksum))
PIP := $(BIN)/pip install --quiet --disable-pip-version-check
EDITABLE := --config-settings editable_mode=strict --editable

.PHONY: demo test lint test-spark bench clean

demo: $(LINKED)
	$(BIN)/python examples/daily_report.py

test: $(VENV)/extra-test $(LINKED)
	$(BIN)/pytest --numprocesses auto

lint: $(VENV)/extra-test $(LINKED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p headrace
	$(BIN)/lint-imports

# These two need Java, for PySpark.
test-spark: $(VENV)/extra-test $(VENV)/extra-bench $(LINKED)
	$(BIN)/pytest -m spark

bench: $(VENV)/extra-bench $(LINKED)
	$(BIN)/python benchmarks/tpch.py

clean:
	rm -rf $(VENV) build out *.egg-info

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/extra-%: setup.cfg | $(BIN)/pip
	$(PIP) $(EDITABLE) '.[$*]'
	touch $@

$(LINKED): setup.cfg | $(BIN)/pip
	$(PIP) $(EDITABLE) .
	rm -f $(VENV)/linked-*
	touch $@

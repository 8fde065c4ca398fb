PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-n8n lint check benchmark chaos

run: .venv/.installed
	@if test -e "$${ONCEHOOK_CONFIG:-oncehook.toml}"; then exec $(BIN)/oncehook serve; else exec $(BIN)/oncehook init --serve; fi

test: .venv/.installed-dev
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -n 3

test-n8n: .venv/.installed-dev
	$(BIN)/pytest tests/real_n8n

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check: lint test

benchmark: .venv/.installed-dev
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[benchmarks]'
	$(BIN)/python -m benchmarks $(ONLY)

chaos: .venv/.installed-dev
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[chaos]'
	$(BIN)/python -m chaos
	$(BIN)/python -m chaos limits
	$(BIN)/python -m chaos fuzz
	$(BIN)/python -m chaos api

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("oncehook needs Python 3.11 or newer. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ .venv/.installed

PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint

# `make run PRESET=starter-captions` first chooses that preset.
run: .venv/installed
	$(if $(PRESET),$(BIN)/keepsight use $(PRESET))
	$(BIN)/python -m keepsight.project.first_run

test: .venv/installed-dev
	$(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	@echo "Installing the pinned packages into .venv. This takes a few minutes."
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
COMPILE := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-annotate \
	--custom-compile-command "make pins" pyproject.toml
LOWEST := $(VENV)/lowest
# Apart from .venv, so that Podstow cannot come to rely on one of its many packages.
OPENSANDBOX := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/podstow-opensandbox
# Between them, these use each dependency.
CROSS_SECTION := tests/cli/test_plan.py tests/cli/test_client.py tests/input/test_file_input.py \
	tests/disruption/test_budgets.py tests/ledger/test_schema.py tests/worker/test_redis.py tests/bridge/test_dump.py

.PHONY: help install demo test opensandbox lowest lint format docs pins

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "make %-11s %s\n", $$1, $$2 }' Makefile

install: $(VENV)/.runtime ## Put Podstow and its pinned dependencies in .venv

demo: $(VENV)/.runtime ## Send the examples through a throwaway service
	@$(BIN)/python examples/demo.py

test: $(VENV)/.dev ## Run the tests; ARGS goes to pytest
	@# Where Python may not cache bytecode, each of the many processes that they start would compile it all.
	@$(BIN)/python -m compileall -q $(patsubst %/__init__.py,%,$(wildcard */__init__.py))
	@# More workers than two cores have, since many tests mostly wait for a server.
	$(BIN)/python -m pytest -n 4 $(ARGS)

opensandbox: ## Install OpenSandbox's server and SDK, which one test drives
	$(PYTHON) -m venv $(OPENSANDBOX)
	$(OPENSANDBOX)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile --no-deps \
		--requirement requirements/opensandbox.txt

lowest: | $(BIN)/pip ## Run some tests on the lowest versions that pyproject.toml allows
	$(PIP) uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --requirement pyproject.toml
	@# The tests' own tools have no floors, and must not raise those of the product.
	$(BIN)/uv pip freeze --quiet --python $(LOWEST) > $(LOWEST)/versions.txt
	$(BIN)/uv pip install --quiet --python $(LOWEST) --constraint $(LOWEST)/versions.txt --editable . \
		hypothesis pytest pytest-xdist
	$(LOWEST)/bin/python -m pytest $(or $(ARGS),$(CROSS_SECTION))

lint: $(VENV)/.dev ## Check style, types and imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev ## Fix what ruff can
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

docs: $(VENV)/.dev ## Write the manual's lists of commands, settings and routes again
	$(BIN)/python -m docs.generate

pins: | $(BIN)/pip ## Pin again after a change to pyproject.toml; ARGS=--upgrade moves every pin
	$(PIP) uv
	$(COMPILE) $(ARGS) --output-file requirements/runtime.txt
	$(COMPILE) $(ARGS) --extra dev --constraint requirements/runtime.txt --output-file requirements/dev.txt
	printf 'opensandbox\nopensandbox-server\n' | \
		$(patsubst pyproject.toml,-,$(COMPILE)) $(ARGS) --output-file requirements/opensandbox.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Podstow needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime $(VENV)/.dev: $(VENV)/.%: requirements/%.txt pyproject.toml | $(BIN)/pip
	$(PIP) --requirement $< --editable .
	@touch $@

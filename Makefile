# Every target sets up .venv for itself. It needs only Python 3.11 or later.
PYTHON ?= $(shell for each in python3 python3.15 python3.14 python3.13 python3.12 python3.11 python; do \
	$$each -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$each && break; done)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# Each worker runs a control plane of its own.
WORKERS ?= 2
SEEDS ?= 1-300
UV := UV_PYTHON_DOWNLOADS=never $(BIN)/uv --quiet
TEST := pytest --numprocesses $(WORKERS) --dist worksteal $(ARGS)

.PHONY: test test-newest test-lowest installs demo lint bench mutation stories plans constraints clean

test: .venv/dev-installed
	$(BIN)/$(TEST)

test-newest test-lowest: test-%: build/%/installed
	build/$*/bin/$(TEST)

installs: .venv/dev-installed
	$(BIN)/$(TEST) tests/install

# One pod of the demo does not fit, so both commands exit with 1.
demo: .venv/installed
	$(BIN)/bayplan simulate -f examples/demo; test $$? -eq 1
	$(BIN)/bayplan explain -f examples/demo --simulate job/reindex; test $$? -eq 1

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

bench: .venv/dev-installed
	$(BIN)/python -m bench $(or $(ARGS),all)

mutation: .venv/dev-installed
	$(BIN)/python -m tools.mutation $(ARGS)

# Seeds that build/stories has already are not played again.
stories: .venv/dev-installed
	$(BIN)/python -m tools.stories record --seeds $(SEEDS) -o build/stories/$(SEEDS)
	$(BIN)/python -m tools.stories check build/stories/$(SEEDS)

plans: .venv/dev-installed
	$(BIN)/python -m tools.stories plans --keep build/plans $(ARGS)

# Moves every pin to its newest release. Run it on Linux and Python 3.11. Two pins have no wheel
# elsewhere, and do not hold there: NumPy's on 3.15, and cryptography's on an Intel Mac.
constraints: clean $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	$(BIN)/python -m pip freeze --exclude-editable \
		| sed -e "/^numpy==/s/$$/; python_version < '3.15'/" \
			-e "/^cryptography==/s/$$/; sys_platform != 'darwin' or platform_machine != 'x86_64'/" \
		> constraints.txt

clean:
	rm -rf .venv build/newest build/lowest

$(BIN)/python:
	$(or $(PYTHON),$(error Python 3.11 or later was not found; name it with PYTHON=...)) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --constraint constraints.txt --editable .
	$(BIN)/python -m compileall -q src
	@touch $@

.venv/dev-installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q src
	@touch $@ .venv/installed

build/newest/installed: .venv/dev-installed
	python=$$($(BIN)/python -m tools.binaries python) && $(UV) venv --clear --python "$$python" $(@D)
	$(UV) pip install --python $(@D) --constraint constraints.txt --editable '.[dev]'
	@touch $@

# The lowest release of each dependency that pyproject.toml allows. The tests' own tools have no bounds.
build/lowest/installed: .venv/dev-installed
	$(UV) venv --clear --python $(BIN)/python $(@D)
	$(UV) pip compile pyproject.toml --python $(@D) --extra dra --resolution lowest-direct \
		--no-deps --output-file $(@D)/constraints.txt
	$(UV) pip install --python $(@D) --constraint $(@D)/constraints.txt --editable '.[dev]'
	@touch $@

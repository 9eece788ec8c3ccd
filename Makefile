PYTHON ?= python3
BIN := .venv/bin
# A client for the tests. It is not in the `dev` extra, where it would bring the Codex binary along.
CODEX_SDK := openai-codex==0.154.0
RESULTS := .cache/bench
TEST_OPTIONS ?= --quiet --numprocesses=3

.PHONY: bench crash demo docs live mutants package pythons test lint

demo: .venv/installed
	$(BIN)/codex-trio demo

test: .venv/installed
	$(BIN)/pytest $(TEST_OPTIONS)

live: .venv/installed
	$(BIN)/pytest tests/live --capture=no --quiet --timeout=1800

bench: .venv/installed
	$(BIN)/pip install --quiet --disable-pip-version-check matplotlib
	mkdir -p $(RESULTS)
	$(BIN)/python tests/benchmarks/compare.py --json $(RESULTS)/peers.json
	$(BIN)/python tests/benchmarks/versus.py --json $(RESULTS)/codex.json
	$(BIN)/python -m tests.benchmarks.wide
	$(BIN)/python -m tests.benchmarks.scale
	$(BIN)/python tests/benchmarks/summary.py $(RESULTS)

crash: .venv/installed
	$(BIN)/python -m tests.crashes kills --store files
	$(BIN)/python -m tests.crashes kills --store postgres
	$(BIN)/python -m tests.crashes fleet

mutants: .venv/installed
	$(BIN)/python -m property_tests.mutants

package: $(BIN)/uv
	$(BIN)/pytest tests/packaging --quiet --timeout=900

pythons: python/3.12/lowest-direct python/3.13/highest

# The tests on any VERSION/RESOLUTION. uv takes the interpreter from PATH, or downloads it.
python/%: $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(*D) .cache/$@
	$(BIN)/uv pip install --quiet --python .cache/$@ --resolution $(*F) --editable '.[dev]'
	$(BIN)/uv pip install --quiet --python .cache/$@ --no-deps $(CODEX_SDK)
	.cache/$@/bin/pytest $(TEST_OPTIONS)

soak: .venv/installed
	$(BIN)/python -m tests.soak

docs: .venv/installed
	$(BIN)/mkdocs build --strict

lint: docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/uv: | .venv/installed
	$(BIN)/pip install --quiet --disable-pip-version-check uv

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps $(CODEX_SDK)
	mkdir -p .venv/own-types
	cd .venv/own-types && ln -sf ../lib/python*/site-packages/trio ../lib/python*/site-packages/outcome .
	touch $@

PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
# The gate runs the tests and everything in checks/. With BASE=main it judges a branch against main.
GATE := pytest --until-gate$(if $(BASE),=$(BASE)) -n 3

.PHONY: demo test test-clients test-faults test-frontends test-plugins test-stacks test-verdicts bench

demo: .venv/installed
	do-until demo

test: .venv/installed
	$(GATE)

test-clients: .venv/installed .tools/clients/installed
	pytest -m clients

test-faults: .venv/installed
	pytest -m faults -n 3

test-frontends: .venv/installed
	pytest -m 'frontends and not faults' -n 3

test-verdicts: .venv/installed
	pytest -m verdicts -n 3

test-plugins: .venv/installed
	pytest -m plugins

test-stacks: .venv/installed .tools/stacks/installed
	pytest -m stacks -n 2

bench: .venv/installed
	python benchmarks/speed.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# Qwen Code needs a later Node.js than many systems have.
.tools/clients/installed: tests/clients/package.json
	mkdir -p .tools/clients
	cp $< .tools/clients/
	micromamba create --yes --quiet --prefix .tools/node --override-channels --channel conda-forge nodejs=22
	PATH="$(CURDIR)/.tools/node/bin:$$PATH" npm install --prefix .tools/clients --no-audit --no-fund
	touch $@

.tools/stacks/installed: $(wildcard tests/stacks/tools/*) | .venv/installed
	tests/stacks/tools/install.sh .tools/stacks
	touch $@

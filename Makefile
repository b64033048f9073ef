PYTHON ?= python3
BIN := .venv/bin
INSTALL ?= $(BIN)/python -m pip install
# The workers share the cores, and threads that wait for each other would spin.
ONE_THREAD := OMP_NUM_THREADS=1 LLAMA_ARG_THREADS=1

.PHONY: demo test quick lint gpu docs

demo: .venv/.train
	$(BIN)/reactune run -c configs/stocks.yaml

test: lint
	$(BIN)/python tests/fetch_models.py
	$(ONE_THREAD) $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# The tests that need no model and no Ray cluster. They often wait for a server,
# so three workers fill two cores.
quick: .venv/.dev
	$(ONE_THREAD) $(BIN)/pytest --no-model -m "not cluster" --quiet \
	--numprocesses 3 --dist loadfile --no-loadscope-reorder

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gpu: .venv/.dev .venv/.qlora
	PATH="$(CURDIR)/$(BIN):$$PATH" benchmarks/gpu.sh

docs: .venv/.train
	$(BIN)/python docs/generate.py

$(BIN)/python:
	@$(PYTHON) -c "import sys; sys.version_info >= (3, 11) or \
	sys.exit('Reactune needs Python 3.11 or newer. Try: make PYTHON=python3.12')"
	$(PYTHON) -m venv .venv

# Each stamp stands for the extra of its name.
.PRECIOUS: .venv/.%
.venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@

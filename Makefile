PYTHON ?= python3
# On Linux, PyPI's torch brings about 3 GB of CUDA. For that build, run `make TORCH_INDEX= ...`.
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
BIN := .venv/bin
PIP := $(BIN)/pip install --disable-pip-version-check --constraint constraints.txt
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: install demo test test-quick up docker-up test-scale

install: .venv/.installed .venv/.compiled

# pip first looks in its own find-links directories, which may have a wheel.
.venv/.torch: constraints.txt
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 15) or sys.exit("tagcast needs Python 3.11 to 3.14: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	if [ -n "$(TORCH_INDEX)" ] && [ "$$(uname)" = Linux ]; then \
		$(PIP) --no-deps --no-index torch 2>/dev/null \
		|| $(PIP) --no-deps --retries 1 --timeout 20 --index-url "$(TORCH_INDEX)" torch \
		|| echo "warning: $(TORCH_INDEX) failed, so torch comes from the default index, with CUDA" >&2; \
	fi
	touch $@

.venv/.runtime: .venv/.torch pyproject.toml
	$(PIP) --editable .
	touch $@

.venv/.airflow: .venv/.torch pyproject.toml
	$(PIP) --editable '.[airflow]'
	touch .venv/.runtime $@

.venv/.installed: .venv/.torch pyproject.toml
	$(PIP) --editable '.[airflow,dev,s3]'
	touch .venv/.runtime .venv/.airflow $@

.venv/.compiled: constraints.txt | .venv/.runtime
	$(BIN)/python -m tagcast.pipeline.precompile
	touch $@

demo: .venv/.runtime .venv/.compiled
	$(BIN)/tagcast demo --workspace .

# The tests compile the models on first use, while other workers run tests that need none.
# They compile with bounds checks, so that an index out of range fails and corrupts nothing.
test: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	NUMBA_BOUNDSCHECK=1 $(PYTEST)

test-quick: .venv/.installed .venv/.compiled
	$(PYTEST) -m 'not integration'

up: .venv/.airflow .venv/.compiled
	$(BIN)/tagcast demo --workspace . --if-empty
	$(BIN)/tagcast up --workspace .

docker-up:
	docker/up.sh

# Needs PostgreSQL's server, redis-server, weed (SeaweedFS) and Compose: docs/scaling.md.
test-scale: install
	$(PIP) --editable '.[scale]'
	$(BIN)/pytest tests/orchestration/scale_out.py

# Needs only Python 3.11 or later. Everything else is installed inside this folder.
PYTHON ?= python3
# Which versions to install: lock, floors (the oldest allowed), or newest (for the built wheel).
PACKAGES ?= lock
VENV ?= .venv$(if $(filter lock,$(PACKAGES)),,-$(PACKAGES))
TESTS ?= -m "not slow and not thorough"
# Tests often wait for their workers, so three keep two cores busy.
JOBS ?= 3

UV := .tools/bin/uv
BIN := $(VENV)/bin
SYNC := UV_PROJECT_ENVIRONMENT=$(VENV) $(UV) sync --locked --inexact --python $(PYTHON)
NEW_VENV := $(UV) venv --quiet --allow-existing --python $(PYTHON) $(VENV)
PIP_INSTALL := $(UV) pip install --quiet --python $(VENV)

# Each of these takes the dependency groups to add.
INSTALL_lock := $(SYNC)
INSTALL_floors := $(NEW_VENV) \
	&& $(UV) pip compile --quiet pyproject.toml --python $(VENV) --resolution lowest-direct \
		--extra s3 --extra notebook --extra mlflow \
		--extra delta --extra iceberg --extra sql --extra onnx --extra sign \
		--extra recorded > $(VENV)/floors.txt \
	&& $(PIP_INSTALL) --requirements $(VENV)/floors.txt --editable .
INSTALL_newest := $(NEW_VENV) && $(UV) build --quiet --wheel --out-dir $(VENV)/dist \
	&& $(PIP_INSTALL) --upgrade --reinstall-package orchestrator $(VENV)/dist/*.whl

# The XGBoost that test-gpu checks. The lock has an older one than the GPU fixtures need.
XGBOOST ?= xgboost<3.6
# A warning from CUDA's libraries is shown, but fails no test.
GPU_TESTS := .venv-gpu/bin/pytest --numprocesses $(JOBS) --dist load -W default

.PHONY: demo test gpu-environment test-gpu benchmark notebook lint docs

demo: $(UV)
	$(INSTALL_$(PACKAGES)) --group demo
	$(BIN)/python workflows/fetch_flights.py
	$(BIN)/orchestrator train workflows/flights.yaml --workers 2 --out out/flights
	$(BIN)/orchestrator report out/flights --replay --workers 3 --out out/flights/report.html

notebook: $(UV)
	$(SYNC) --group demo --extra notebook
	$(BIN)/jupyter lab --ip 127.0.0.1 workflows/tour.ipynb

test: $(UV)
	$(INSTALL_$(PACKAGES)) --group test
	$(BIN)/pytest --numprocesses $(JOBS) --dist loadgroup $(TESTS)

# The lock keeps the test group apart from the gpu extra, so the test tools come by name.
gpu-environment: $(UV)
	UV_PROJECT_ENVIRONMENT=.venv-gpu $(UV) sync --locked --python $(PYTHON) --extra gpu
	$(UV) pip install --quiet --python .venv-gpu --upgrade-package xgboost "$(XGBOOST)" \
		hypothesis pytest pytest-xdist

test-gpu: gpu-environment
	status=0; \
	ORCHESTRATOR_TEST_GPU=1 $(GPU_TESTS) tests/engines/portable/test_gpu_gradients.py || status=1; \
	$(GPU_TESTS) --cuda -k cuda -m "gpu_rounds or not thorough" tests/conformance || status=1; \
	.venv-gpu/bin/python -m benchmarks.gpu || status=1; \
	exit $$status

benchmark: $(UV)
	$(SYNC) --group benchmark
	$(BIN)/python -m benchmarks.speed

lint: $(UV)
	$(SYNC) --group test --group lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(UV)
	$(SYNC) --group docs
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs . out/docs

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet "uv>=0.9"

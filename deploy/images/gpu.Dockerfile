# From the repository's root: docker build -f deploy/images/gpu.Dockerfile -t NAME .
# CUDA comes from wheels, and the driver from the node. The gpu extra is for CUDA 13, as is the
# XGBoost of Python 3.12 and later.
ARG PYTHON=3.13
ARG BASE=python:${PYTHON}-slim

FROM ${BASE} AS build
RUN pip install --no-cache-dir "uv>=0.9"
ENV UV_PROJECT_ENVIRONMENT=/opt/orchestrator UV_PYTHON_DOWNLOADS=never UV_NO_CACHE=1
WORKDIR /source
COPY pyproject.toml uv.lock README.md ./
RUN uv sync --frozen --extra s3 --extra notebook --extra sign --extra gpu --no-install-project
COPY orchestrator orchestrator
RUN uv sync --frozen --extra s3 --extra notebook --extra sign --extra gpu --no-editable

FROM ${BASE}
RUN useradd --uid 10001 --user-group --home-dir /tmp --no-create-home orchestrator
COPY --from=build /opt/orchestrator /opt/orchestrator
ENV PATH=/opt/orchestrator/bin:$PATH PYTHONUNBUFFERED=1 NUMBA_CACHE_DIR=/tmp/numba-cache
ENV CUPY_CACHE_DIR=/tmp/cupy-cache
# NVIDIA_VISIBLE_DEVICES is left to the device plugin, so that a pod sees only the GPU it asked for.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the driver here, and leaves it to the image to look there.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 10001:10001
WORKDIR /tmp
CMD ["orchestrator", "--help"]

# From the repository's root: docker build -f deploy/images/cpu.Dockerfile -t NAME .
# Packages come from uv.lock, which has XGBoost 3.2 for Python 3.11 and 3.4 for later ones.
# A plain `pip install` may bring 3.5, so install the image's version to replay its runs elsewhere.
ARG PYTHON=3.13
# Another base needs glibc, libstdc++, Python 3.11 or later, pip, find and useradd.
ARG BASE=python:${PYTHON}-slim

FROM ${BASE} AS build
RUN pip install --no-cache-dir "uv>=0.9"
ENV UV_PROJECT_ENVIRONMENT=/opt/orchestrator UV_PYTHON_DOWNLOADS=never UV_NO_CACHE=1
WORKDIR /source
COPY pyproject.toml uv.lock README.md ./
# Without notebook there is no JupyterLab, and no page on Dask's dashboard.
ARG EXTRAS="s3 notebook sign"
# XGBoost loads NCCL only for GPUs. xgboost-cpu would be smaller still, but it is another build
# than the one that pip installs and that earlier images had, and pinned runs depend on the build.
# Bytecode is compiled here, once the libraries' own tests are gone, because a pod cannot write it.
RUN uv sync --frozen $(for extra in $EXTRAS; do echo --extra "$extra"; done) \
        --no-install-project --no-compile-bytecode \
        --no-install-package nvidia-nccl-cu12 --no-install-package nvidia-nccl-cu13 \
    && cd /opt/orchestrator/lib/python*/site-packages \
    && find dask distributed numba numpy pandas pyarrow scipy sklearn \
        -type d -name tests -prune -exec rm -r {} + \
    && /opt/orchestrator/bin/python -W ignore -m compileall -q -j 0 .
COPY orchestrator orchestrator
RUN uv pip install --python /opt/orchestrator --no-deps .

FROM ${BASE}
RUN useradd --uid 10001 --user-group --home-dir /tmp --no-create-home orchestrator
COPY --from=build /opt/orchestrator /opt/orchestrator
ENV PATH=/opt/orchestrator/bin:$PATH PYTHONUNBUFFERED=1 NUMBA_CACHE_DIR=/tmp/numba-cache
USER 10001:10001
WORKDIR /tmp
CMD ["orchestrator", "--help"]

# From the repository's root: docker build -f deploy/images/cpu.Dockerfile -t NAME .
# Packages come from uv.lock, which has XGBoost 3.2 for Python 3.11 and 3.4 for later ones.
# A plain `pip install` may bring 3.5, so install the image's version to replay its runs elsewhere.
ARG PYTHON=3.13

FROM python:${PYTHON}-slim AS build
RUN pip install --no-cache-dir "uv>=0.9"
ENV UV_PROJECT_ENVIRONMENT=/opt/orchestrator UV_PYTHON_DOWNLOADS=never UV_NO_CACHE=1
WORKDIR /source
COPY pyproject.toml uv.lock README.md ./
RUN uv sync --frozen --extra s3 --extra notebook --extra sign --no-install-project
COPY orchestrator orchestrator
RUN uv sync --frozen --extra s3 --extra notebook --extra sign --no-editable

FROM python:${PYTHON}-slim
RUN useradd --uid 10001 --user-group --home-dir /tmp --no-create-home orchestrator
COPY --from=build /opt/orchestrator /opt/orchestrator
ENV PATH=/opt/orchestrator/bin:$PATH PYTHONUNBUFFERED=1 NUMBA_CACHE_DIR=/tmp/numba-cache
USER 10001:10001
WORKDIR /tmp
CMD ["orchestrator", "--help"]

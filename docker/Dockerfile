# One image for every tagcast and Airflow service. Build it from the repository's root.
# BASE_IMAGE may be any Debian image whose Python, or else whose release's, tagcast supports.
ARG BASE_IMAGE=docker.io/library/python:3.11.11-slim-bookworm
FROM $BASE_IMAGE

# A workspace is a git repository.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git \
        $(python3 -c 'import ensurepip' 2>/dev/null || echo ca-certificates python3-venv) \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/venv

ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1
WORKDIR /opt/tagcast

# The CPU build of the pinned torch. For a GPU, name one of PyTorch's CUDA indexes instead.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY constraints.txt ./
RUN pip install --no-deps --index-url "$TORCH_INDEX" --constraint constraints.txt torch

COPY pyproject.toml README.md LICENSE dvc.yaml params.yaml ./
COPY dags dags
COPY src src
RUN pip install --constraint constraints.txt '.[scale]'

# A new volume takes its owner from the directory that it is mounted on.
RUN useradd --create-home --uid 10001 tagcast \
    && install --directory --owner tagcast --group tagcast \
        /data/airflow /data/artifacts /data/logs /data/mlflow \
        /data/workspace /data/workspace/state /data/workspace/state/data_docs
USER 10001
RUN python -m tagcast.pipeline.precompile
WORKDIR /data/workspace
ENV TAGCAST_WORKSPACE=/data/workspace
CMD ["tagcast", "--help"]

# From the repository's root: docker build --file cluster/Dockerfile --tag REGISTRY/distgen .
# PyTorch's wheel brings CUDA's libraries, so one image serves CPU and GPU nodes.
FROM python:3.12-slim-bookworm

# Ray's cluster launcher needs ssh and rsync on the head, and KubeRay's probes need wget.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/distgen
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY distgen distgen
COPY cluster/wait_for_nodes.py cluster/
# The autoscaler on the head starts machines through boto3 or Google's client.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --constraint constraints.txt ".[cloud,dask,ray]" "ray==2.61.0" \
        boto3 cryptography google-api-python-client \
    && useradd --create-home --uid 1000 ray

USER 1000
WORKDIR /home/ray
# Compiled kernels are kept where this user can write.
ENV NUMBA_CACHE_DIR=/home/ray/.cache/numba RAY_USAGE_STATS_ENABLED=0
CMD ["distgen", "--help"]

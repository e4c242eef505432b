# From the repository's root:
#   docker build -f infra/Dockerfile -t greenroom .
#   docker build -f infra/Dockerfile -t greenroom:cuda --target cuda .
ARG PYTHON=python:3.12-slim

FROM ${PYTHON} AS wheel
COPY pyproject.toml README.md LICENSE /src/
COPY libs /src/libs
COPY services /src/services
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheels /src

FROM ${PYTHON} AS base
# The root file system is read-only in the chart, so every cache lives in the home.
ENV GREENROOM_HOME=/var/lib/greenroom HOME=/var/lib/greenroom NUMBA_CACHE_DIR=/var/lib/greenroom/.cache/numba
ENV PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 GRPC_VERBOSITY=NONE GRPC_ENABLE_FORK_SUPPORT=0
RUN useradd --uid 10001 --user-group --create-home --home-dir "$HOME" greenroom
WORKDIR /var/lib/greenroom
ENTRYPOINT ["greenroom"]
CMD ["up"]

# PyPI's torch brings CUDA's libraries, and the host the driver. Triton compiles its launchers with gcc.
FROM base AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# Where GKE mounts the driver and nvidia-smi.
ENV PATH=/usr/local/nvidia/bin:$PATH LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev && rm -r /var/lib/apt/lists
RUN pip install torch==2.13.0
RUN --mount=from=wheel,source=/wheels,target=/wheels pip install /wheels/*.whl
USER 10001

FROM base AS cpu
RUN pip install torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu
RUN --mount=from=wheel,source=/wheels,target=/wheels pip install /wheels/*.whl
USER 10001

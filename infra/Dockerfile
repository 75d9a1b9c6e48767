# From the project's root: docker build --file infra/Dockerfile --tag boxplace .
FROM python:3.14-slim

# OpenGL for the render generator, a compiler for --compile, and curl for health checks.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends curl g++ libegl1 libgl1 libgl1-mesa-dri libglu1-mesa \
    && rm -rf /var/lib/apt/lists/*

ARG PIP_NO_CACHE_DIR=1
# torch's default build brings CUDA with it, and also runs without a GPU. Name PyTorch's CPU index to leave CUDA out.
ARG TORCH_INDEX=""
RUN if [ -n "$TORCH_INDEX" ]; then pip install --index-url "$TORCH_INDEX" torch torchvision; fi

# The dependencies have a layer of their own, which a change to the code leaves alone.
RUN --mount=type=bind,source=pyproject.toml,target=/source/pyproject.toml \
    python -c "import tomllib; p = tomllib.load(open('/source/pyproject.toml', 'rb'))['project']; \
print(*p['dependencies'], *p['optional-dependencies']['s3'], sep='\n')" > /tmp/requirements.txt \
    && pip install --requirement /tmp/requirements.txt
RUN --mount=type=bind,target=/source pip install --no-deps /source

# The servers never import boxplace, which is what turns telemetry off elsewhere.
ENV DO_NOT_TRACK=1 \
    GX_ANALYTICS_ENABLED=false \
    HF_HUB_DISABLE_TELEMETRY=1 \
    MLFLOW_DISABLE_TELEMETRY=true \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    PREFECT_SERVER_ANALYTICS_ENABLED=false
# `graphics` brings the driver's EGL.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,graphics,utility

# A new volume takes its owner from the folder that it is mounted on.
ARG USER_ID=1000
RUN useradd --no-log-init --create-home --uid "$USER_ID" boxplace \
    && install --directory --owner boxplace --group boxplace /home/boxplace/.cache /home/boxplace/mlflow
USER $USER_ID
WORKDIR /home/boxplace
CMD ["boxplace", "--help"]

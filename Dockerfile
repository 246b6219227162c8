# syntax=docker/dockerfile:1-labs
# A server that starts with its kernels compiled and tuned. Build it on the kind of GPU that it will serve on:
#
#   make wheel
#   docker buildx build --allow device --build-arg MODEL=hf://Xenova/all-MiniLM-L6-v2 --tag served .
#   docker run --gpus all --publish 127.0.0.1:8000:8000 served
FROM python:3.12-slim-bookworm
ARG MODEL
RUN --mount=source=build/dist,target=/wheels pip install --no-cache-dir "$(echo /wheels/*abi3*.whl)[ort,text]"
RUN useradd --create-home laneway
USER laneway
RUN --device=nvidia.com/gpu=all laneway prepare "$MODEL"
ENV MODEL=$MODEL HF_HUB_OFFLINE=1
EXPOSE 8000 8001
CMD ["sh", "-c", "exec laneway serve \"$MODEL\" --warm --host 0.0.0.0"]

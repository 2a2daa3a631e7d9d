# TensorRT and CUDA's libraries come as Python packages, and the container runtime supplies the driver.
FROM python:3.12 AS install
# With a driver older than 580, build with --build-arg EXTRAS=gpu-cu12,serve.
ARG EXTRAS=gpu,serve
COPY . /src
RUN python -m venv /opt/semlink && /opt/semlink/bin/pip install --no-cache-dir "/src[$EXTRAS]"

FROM python:3.12-slim
COPY --from=install /opt/semlink /opt/semlink
RUN useradd --uid 1000 semlink && install -d -o semlink /cache
USER semlink
# The volume keeps the engines, and what a one-way link must remember.
ENV PATH=/opt/semlink/bin:$PATH XDG_CACHE_HOME=/cache XDG_STATE_HOME=/cache/state
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
VOLUME /cache
EXPOSE 5600/udp
ENTRYPOINT ["semlink"]

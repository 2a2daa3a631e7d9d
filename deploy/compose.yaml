# A receiver for the streams in streams.yaml, with its networks on Triton. docs/serving.md has the steps.
name: semlink

x-semlink: &semlink
  build:
    context: ..
    dockerfile: deploy/server.Dockerfile
    args:
      EXTRAS: serve,triton

services:
  models:
    <<: *semlink
    command: build --target triton --part link --part predicted --side receiver --out /cache/models
    volumes:
      - models:/cache

  # It has no key and no TLS, so none of its ports is published.
  triton:
    image: ${TRITON_IMAGE:?Set TRITON_IMAGE to a tritonserver image from NVIDIA, such as its 25.08-py3}
    command: tritonserver --model-repository /cache/models --disable-auto-complete-config
    volumes:
      - models:/cache:ro
    depends_on:
      models:
        condition: service_completed_successfully
    healthcheck:
      test: curl --fail --silent http://127.0.0.1:8000/v2/health/ready
      interval: 5s
      start_period: 2m
    deploy:
      replicas: ${TRITON_REPLICAS:-1}
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
    restart: unless-stopped

  receiver:
    <<: *semlink
    # --insecure is for /metrics, which only this machine's loopback reaches. `two_way` in streams.yaml insists on keys.
    command: >-
      serve /site/streams.yaml --host 0.0.0.0 --http 0.0.0.0:9600 --insecure --backend triton://triton:8001 --workers 4
    # Without it, a random token is printed, and Docker's log keeps that.
    environment: [SEMLINK_HTTP_TOKEN]
    volumes:
      - ./streams.yaml:/site/streams.yaml:ro
      - ./keys:/site/keys:ro
      - ./out:/site/out
    ports:
      - ${STREAMS_ADDRESS:-127.0.0.1}:5601-5602:5601-5602/udp
      - 127.0.0.1:9600:9600
    depends_on:
      triton:
        condition: service_healthy
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:9600/health', timeout=5)"]
      interval: 10s
      start_period: 30s
    restart: unless-stopped

volumes:
  models:

# The base must match the board's own release: NVIDIA's l4t-jetpack image, tag r36.4.0 for JetPack 6.1 and 6.2.
ARG BASE
FROM ${BASE}

RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc python3-dev python3-venv \
        gstreamer1.0-tools gstreamer1.0-plugins-base gstreamer1.0-plugins-good \
    && rm -rf /var/lib/apt/lists/*
COPY . /src
# TensorRT comes from the image's own packages.
RUN python3 -m venv --system-site-packages /opt/semlink \
    && /opt/semlink/bin/pip install --no-cache-dir --upgrade pip \
    && /opt/semlink/bin/pip install --no-cache-dir '/src[jetson]' 'numpy<2' \
    && rm -r /src

# Engines are built on the board, and a volume here keeps them.
ENV PATH=/opt/semlink/bin:$PATH XDG_CACHE_HOME=/cache
VOLUME /cache
ENTRYPOINT ["semlink"]

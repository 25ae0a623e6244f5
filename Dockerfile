# A base image for a server that embeds modhost. See docs/deployment.md.
FROM python:3.13-slim AS build
COPY . /source
RUN python -m venv /opt/modhost && /opt/modhost/bin/pip install --no-cache-dir "/source[postgres]"

FROM python:3.13-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends libseccomp2 \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/modhost /opt/modhost
ENV PATH=/opt/modhost/bin:$PATH MODHOST_CACHE=/opt/modhost/cache MODHOST_HOME=/data

# The cache holds native code, so it belongs to root and the server can only read it.
RUN modhost prepare && install -d -o 10001 -g 10001 /data
USER 10001:10001
CMD ["modhost", "demo"]

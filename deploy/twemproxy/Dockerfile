# docker build -t ebbcache-proxy:0.1.0 deploy/twemproxy
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${RUNTIME_IMAGE}
RUN apt-get update \
    && apt-get install --yes --no-install-recommends nutcracker \
    && rm -rf /var/lib/apt/lists/*
COPY nutcracker.yml /etc/nutcracker/nutcracker.yml
USER 65532:65532
EXPOSE 6379
ENTRYPOINT ["nutcracker", "--conf-file=/etc/nutcracker/nutcracker.yml", "--stats-addr=127.0.0.1", "--output="]

# From the top of the repository: docker build -f deploy/Dockerfile -t ebbcache:0.1.0 .

# It needs Rust and a C compiler.
ARG BUILD_IMAGE=rust:1-bookworm
# For an image with a shell, name the distribution of BUILD_IMAGE, such as debian:bookworm-slim.
ARG RUNTIME_IMAGE=scratch

FROM ${BUILD_IMAGE} AS build
# Profile-guided optimisation takes about twice as long, and needs rustup.
ARG PGO=yes
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY .cargo .cargo
COPY benches benches
COPY crates crates
COPY deploy/build-with-pgo deploy/
RUN if [ "${PGO}" = no ]; then \
        cargo install --locked --no-track --path crates/ebbcache --root /image/usr/local; \
    else \
        rustup component add llvm-tools && deploy/build-with-pgo /image/usr/local; \
    fi
# The shared libraries that the binary names are all that it needs of a distribution.
RUN mkdir /image/usr/lib /image/usr/lib64 /empty \
    && ln -s usr/lib usr/lib64 /image \
    && ldd /image/usr/local/bin/ebbcache > /libraries \
    && grep -o '/[^ ]*' /libraries | xargs cp --dereference --parents --target-directory /image

FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title=ebbcache org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /image /
COPY --from=build --chown=65532:65532 /empty /data
COPY LICENSE /usr/share/doc/ebbcache/LICENSE
COPY deploy/image.conf /etc/ebbcache/ebbcache.conf
ENV PATH=/usr/local/bin:/usr/bin:/bin
USER 65532:65532
WORKDIR /data
EXPOSE 6379 9121
# It takes the password, if there is one, from EBBCACHE_PASSWORD.
HEALTHCHECK --interval=10s --timeout=5s --start-period=2m CMD ["ebbcache", "ping"]
ENTRYPOINT ["ebbcache", "/etc/ebbcache/ebbcache.conf"]

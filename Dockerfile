# Nothing here depends on the architecture or on BuildKit. The runtime image's C library must be at least as new as
# the builder's.
ARG BUILDER_IMAGE=rust:1.95-slim-bookworm
# The service needs no Python, but an engine with no registry gets its sandbox image by packing this one. With a registry
# this is the sandbox image, so its layers are on the engine anyway.
ARG RUNTIME_IMAGE=python:3.12-slim

FROM ${BUILDER_IMAGE} AS builder
ARG PROFILE=release
ARG FEATURES=
WORKDIR /build

# The dependencies get a layer of their own, which a change to the source leaves valid.
COPY Cargo.toml Cargo.lock ./
RUN mkdir src && echo 'fn main() {}' > src/main.rs && cargo build --locked --profile "$PROFILE" --features "$FEATURES" && rm -r src

COPY . .
# Cargo goes by modification times, and the copied main.rs is older than the stand-in was.
RUN touch src/main.rs && cargo install --locked --offline --profile "$PROFILE" --features "$FEATURES" --path . --root /out --no-track

FROM ${RUNTIME_IMAGE}
RUN useradd --uid 10001 --user-group --home-dir /data --no-create-home --shell /usr/sbin/nologin tallybox \
    && install -d -o tallybox -g tallybox -m 700 /data
COPY --from=builder /out/bin/tallybox /usr/local/bin/
# With TMPDIR there too, nothing outside /data has to be writable.
ENV TALLYBOX_LISTEN=0.0.0.0:8080 TALLYBOX_DATA_DIR=/data TALLYBOX_GENERATE_KEY=true TMPDIR=/data
USER 10001:10001
VOLUME /data
EXPOSE 8080
# Liveness, not readiness: without an engine the service still stores results, and a restart would not help.
HEALTHCHECK --interval=10s --timeout=6s --start-period=30s CMD ["tallybox", "health"]
ENTRYPOINT ["tallybox"]

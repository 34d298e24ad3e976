ARG RUST_IMAGE=rust:1.95-slim-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${RUST_IMAGE} AS build
WORKDIR /steward
# Dependencies first, so that an upgrade of Steward alone builds quickly.
COPY Cargo.toml Cargo.lock ./
RUN mkdir -p src benches sandbox-image/runner/src \
 && touch src/lib.rs benches/speed.rs sandbox-image/runner/src/main.rs \
 && echo 'fn main() {}' > src/main.rs \
 && cargo build --release --locked
COPY SOUL.md build.rs ./
COPY skills skills
COPY sandbox-image sandbox-image
COPY browser-image browser-image
COPY src src
RUN touch src/lib.rs src/main.rs && cargo build --release --locked

FROM ${BASE_IMAGE}
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates git \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build /steward/target/release/steward /usr/local/bin/steward
# Steward starts as root, and at once becomes the user who owns the home.
ENV STEWARD_HOME=/data STEWARD_HTTP__LISTEN=0.0.0.0:8080
EXPOSE 8080
HEALTHCHECK --interval=30s --timeout=10s --start-period=15s CMD ["steward", "health"]
ENTRYPOINT ["steward"]
CMD ["serve"]

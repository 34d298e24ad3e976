ARG RUST_IMAGE=rust:1.95-slim-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${RUST_IMAGE} AS build
WORKDIR /steward
# Dependencies first, so that an upgrade of Steward alone builds quickly.
COPY Cargo.toml Cargo.lock ./
COPY sandbox-image/runner/Cargo.toml sandbox-image/runner/
RUN mkdir src benches sandbox-image/runner/src \
 && touch src/lib.rs benches/speed.rs sandbox-image/runner/src/lib.rs \
 && echo 'fn main() {}' | tee src/main.rs > sandbox-image/runner/src/main.rs \
 && cargo build --release --locked --package steward
COPY SOUL.md build.rs ./
COPY skills skills
COPY src src
COPY sandbox-image/runner/src sandbox-image/runner/src
RUN touch src/lib.rs src/main.rs sandbox-image/runner/src/lib.rs \
 && cargo build --release --locked --package steward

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

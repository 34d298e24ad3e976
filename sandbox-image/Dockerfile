ARG RUST_IMAGE=rust:1.95-slim-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${RUST_IMAGE} AS build
WORKDIR /runner
COPY runner/ .
RUN cargo build --release --locked --config profile.release.strip=true \
 && mv target/release/steward-runner / \
 && rm -rf target "$CARGO_HOME/registry"

FROM ${BASE_IMAGE}
# Official images ship without compiled Python modules, and a read-only root could never add them.
RUN apt-get update \
 && apt-get install -y --no-install-recommends \
      bash ca-certificates curl file git jq openssh-client procps python-is-python3 \
      python3 python3-pip python3-venv ripgrep tzdata unzip \
 && rm -rf /var/lib/apt/lists/* \
 && python3 -m compileall -q /usr/lib/python3.11 \
 && git config --system safe.directory '*' \
 && git config --system user.name Steward \
 && git config --system user.email steward@localhost
# The runner writes these two at start, to give the owner's user id a name.
RUN mkdir -p /run/steward /home/steward /workspace /folders /skills \
 && for file in passwd group; do \
      cp /etc/$file /etc/$file.image && cp /etc/$file /run/steward/ && ln -sf /run/steward/$file /etc/$file; \
    done
COPY --from=build /steward-runner /usr/local/bin/steward-runner
ENV HOME=/home/steward USER=steward LANG=C.UTF-8 PYTHONUNBUFFERED=1
# Root has no powers here, so tar must not try to restore owners for it.
ENV TAR_OPTIONS="--no-same-owner --no-same-permissions"
WORKDIR /workspace
ENTRYPOINT ["/usr/local/bin/steward-runner"]

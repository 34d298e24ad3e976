ARG RUST_IMAGE=rust:1.95-slim-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${RUST_IMAGE} AS build
WORKDIR /runner
COPY runner/src src
COPY runner/manifest.toml Cargo.toml
COPY runner/manifest.lock Cargo.lock
# Linked statically, so that it also runs in the image of an MCP server.
RUN cargo rustc --release --locked --bin steward-runner --config profile.release.strip=true -- -C target-feature=+crt-static \
 && mv target/release/steward-runner / \
 && rm -rf target "$CARGO_HOME/registry"

FROM ${BASE_IMAGE}
COPY add-packages /usr/local/lib/
COPY steward.py /usr/lib/python3/dist-packages/
COPY read_document.py /usr/local/bin/steward-read
COPY ssh.conf /etc/ssh/ssh_config.d/steward.conf
# Official images ship without compiled Python modules, and a read-only root could never add them.
RUN mkdir -p /run/steward /home/steward /workspace /folders /skills \
 && sh /usr/local/lib/add-packages bash ca-certificates curl file git jq openssh-client poppler-utils procps \
      python-is-python3 python3 python3-pip python3-venv ripgrep tzdata unzip \
 && python3 -m compileall -q /usr/lib/python3.11 /usr/lib/python3/dist-packages/steward.py \
 && chmod 755 /usr/lib/python3/dist-packages/steward.py /usr/local/bin/steward-read \
 && chmod 644 /etc/ssh/ssh_config.d/steward.conf \
 && ln -s /usr/lib/python3/dist-packages/steward.py /usr/local/bin/steward \
 && git config --system safe.directory '*' \
 && git config --system user.name Steward \
 && git config --system user.email steward@localhost
COPY --from=build /steward-runner /usr/local/bin/steward-runner
ENV HOME=/home/steward USER=steward LANG=C.UTF-8 PYTHONUNBUFFERED=1
# Root has no powers here, so tar must not try to restore owners for it.
ENV TAR_OPTIONS="--no-same-owner --no-same-permissions"
# What pip installs lasts, and it waits for the owner's answer however long that takes.
ENV PYTHONUSERBASE=/workspace/.python PIP_BREAK_SYSTEM_PACKAGES=1 PIP_DEFAULT_TIMEOUT=90000 \
    PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1 PIP_NO_INPUT=1 PIP_ROOT_USER_ACTION=ignore \
    PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/workspace/.python/bin
# Looking at a repository should not change it.
ENV GIT_OPTIONAL_LOCKS=0 GIT_TERMINAL_PROMPT=0
WORKDIR /workspace
ENTRYPOINT ["/usr/local/bin/steward-runner"]

# Put your keys in .env and your folders in docker-compose.override.yml; both have an example here.

x-build-args: &build-args
  RUST_IMAGE: ${STEWARD_RUST_IMAGE:-rust:1.95-slim-bookworm}
  BASE_IMAGE: ${STEWARD_BASE_IMAGE:-debian:bookworm-slim}

services:
  steward:
    image: steward
    build:
      context: .
      args: *build-args
      network: ${STEWARD_BUILD_NETWORK:-default}
    depends_on:
      sandbox-image:
        condition: service_completed_successfully
    restart: unless-stopped
    security_opt: ["no-new-privileges:true"]
    ports: ["127.0.0.1:${STEWARD_PORT:-8080}:8080"]
    # Reaches a model server on this machine.
    extra_hosts: ["host.docker.internal:host-gateway"]
    volumes:
      - ./data:/data
      # SQLite is not safe on the folders that Docker Desktop shares.
      - state:/data/state
      - ${STEWARD_DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      # Shows Steward where this file and .env are, so that it can refuse a folder that holds them.
      - ./docker-compose.yml:/compose/docker-compose.yml:ro
    # Each is passed on from .env or the shell, if it is set there.
    environment:
      OPENAI_API_KEY:
      OPENAI_BASE_URL:
      OPENAI_API_BASE:
      ANTHROPIC_API_KEY:
      ANTHROPIC_BASE_URL:
      TELEGRAM_BOT_TOKEN:
      TZ:
      RUST_LOG:
      STEWARD_TIMEZONE:
      STEWARD_MODEL__API:
      STEWARD_MODEL__NAME:
      STEWARD_MODEL__BASE_URL:
      STEWARD_MODEL__API_KEY:
      STEWARD_MODEL__REASONING_EFFORT:
      STEWARD_MODEL__TIMEOUT:
      STEWARD_MODEL__WINDOW:
      STEWARD_MODEL__VISION:
      STEWARD_MODEL__PRICE:
      STEWARD_MODEL__FALLBACKS:
      STEWARD_TELEGRAM__TOKEN:
      STEWARD_TELEGRAM__OWNERS:
      STEWARD_TELEGRAM__MEMBERS:
      STEWARD_TELEGRAM__GROUPS:
      STEWARD_TELEGRAM__API_URL:
      STEWARD_HTTP__TOKEN:
      STEWARD_HTTP__HOSTS:
      STEWARD_PORT:
      OLLAMA_HOST: ${STEWARD_OLLAMA_HOST:-}
      STEWARD_SANDBOX__IMAGE:
      STEWARD_SANDBOX__WARM:
      STEWARD_SANDBOX__TIMEOUT:
      STEWARD_SANDBOX__MAX_TIMEOUT:
      STEWARD_SANDBOX__MEMORY:
      STEWARD_SANDBOX__CPUS:
      STEWARD_SANDBOX__PROCESSES:
      STEWARD_UNDO__KEEP:
      STEWARD_UNDO__MAX_FOLDER:
      STEWARD_UNDO__MIN_FREE:
      STEWARD_BUDGET__OUTWARD_WRITES:
      STEWARD_BUDGET__DAILY_TOKENS:
      STEWARD_BUDGET__RUN_TOKENS:
      STEWARD_BUDGET__STEPS:
      STEWARD_MEMORY__BUDGET:
      STEWARD_MEMORY__NOTES:
      STEWARD_MEMORY__REFLECTION:
      STEWARD_MEMORY__EMBEDDING_MODEL:
      STEWARD_MEMORY__EMBEDDING_URL:
      STEWARD_MEMORY__EMBEDDING_KEY:
      STEWARD_MEMORY__REMOTE:
      STEWARD_MEMORY__REMOTE_TOKEN:
      STEWARD_SEARCH__PROVIDER:
      STEWARD_SEARCH__API_KEY:
      STEWARD_SEARCH__URL:
      STEWARD_VOICE__LISTEN_MODEL:
      STEWARD_VOICE__LISTEN_URL:
      STEWARD_VOICE__LISTEN_KEY:
      STEWARD_VOICE__LANGUAGE:
      STEWARD_VOICE__SPEAK_MODEL:
      STEWARD_VOICE__SPEAK_URL:
      STEWARD_VOICE__SPEAK_KEY:
      STEWARD_VOICE__SPEAK_VOICE:
      STEWARD_VOICE__ANSWERS:
      STEWARD_VOICE__DAILY_REQUESTS:
      STEWARD_SHARE__URL:
      STEWARD_BROWSER__IMAGE:
      STEWARD_BROWSER__IDLE:
      STEWARD_BACKUP__EVERY:
      STEWARD_BACKUP__FOLDER:
      STEWARD_BACKUP__KEEP:
      STEWARD_BACKUP__PASSPHRASE:
      STEWARD_HEARTBEAT__EVERY:
      STEWARD_HEARTBEAT__HOURS:
      STEWARD_HEARTBEAT__DAILY_TOKENS:
      # Used while no other model is set up. Outside this file's network, such a name leads nowhere.
      STEWARD_LOCAL_MODEL_URL: http://llama.invalid.:8080/v1
      STEWARD_LOCAL_CONTEXT: &context ${STEWARD_LOCAL_CONTEXT:-16384}
    logging: &logging
      driver: json-file
      options: {max-size: 10m, max-file: "3"}

  # Only here to have its image built. Steward makes the sandboxes itself.
  sandbox-image:
    image: steward-sandbox
    build:
      context: sandbox-image
      args: *build-args
      network: ${STEWARD_BUILD_NETWORK:-default}
    entrypoint: ["true"]
    network_mode: none

  # `--profile browser` has this one built too.
  browser-image:
    profiles: [browser]
    image: steward-browser
    build:
      context: browser-image
      args: *build-args
      network: ${STEWARD_BUILD_NETWORK:-default}
    entrypoint: ["true"]
    network_mode: none

  # `--profile voice` adds a server that hears and speaks. .env.example has the lines that lead Steward to it.
  voice:
    profiles: [voice]
    image: ${STEWARD_VOICE_IMAGE:-ghcr.io/speaches-ai/speaches:0.8.3-cpu}
    environment:
      WHISPER__COMPUTE_TYPE: int8
      LOG_LEVEL: info
      ENABLE_UI: "false"
    volumes: ["voices:/home/ubuntu/.cache/huggingface/hub"]
    networks:
      default:
        aliases: [voice.invalid]
    restart: unless-stopped
    security_opt: ["no-new-privileges:true"]
    logging: *logging

  # Has that server download its two models, unless it has them.
  voice-models:
    profiles: [voice]
    image: ${STEWARD_VOICE_IMAGE:-ghcr.io/speaches-ai/speaches:0.8.3-cpu}
    depends_on: [voice]
    entrypoint: [curl, -sS, --fail-with-body, --retry, "10", --retry-connrefused, -X, POST]
    command:
      - http://voice.invalid.:8000/v1/models/${STEWARD_VOICE__LISTEN_MODEL:-Systran/faster-whisper-small}
      - http://voice.invalid.:8000/v1/models/${STEWARD_VOICE__SPEAK_MODEL:-speaches-ai/Kokoro-82M-v1.0-ONNX}

  # `docker compose --profile local up` adds a model that needs no key.
  llama:
    profiles: [local]
    image: ${STEWARD_LLAMA_IMAGE:-ghcr.io/ggml-org/llama.cpp:server}
    command:
      - --hf-repo
      - ${STEWARD_LOCAL_MODEL:-unsloth/Qwen3.5-4B-GGUF:Q4_K_M}
      - --ctx-size
      - *context
      - --jinja
      - --host
      - 0.0.0.0
      - --port
      - "8080"
    environment:
      LLAMA_CACHE: /models
    volumes: ["models:/models"]
    networks:
      default:
        aliases: [llama.invalid]
    restart: unless-stopped
    security_opt: ["no-new-privileges:true"]
    logging: *logging

volumes:
  state:
  models:
  voices:

# vLLM on one GPU, with the gateway in front of it on 127.0.0.1:8080:
#
#   export MODEL=$PWD/runs/agent/model UPSTREAM=https://api.openai.com/v1
#   export MODEL_NAME=tuned-…       # as `reactune serve` or `reactune verify --json` prints it
#   export REACTUNE_GATEWAY_KEYS=… OPENAI_API_KEY=…
#   docker compose -f serve/compose.yaml up --build
#
# For a student that is sent `tools`, add --enable-auto-tool-choice and --tool-call-parser below.
services:
  vllm:
    image: vllm/vllm-openai:v0.32.0
    command:
      - /model/merged
      - --served-model-name=${MODEL_NAME:?}
      - --chat-template=/model/chat_template.jinja
      - --chat-template-content-format=string
      - --generation-config=vllm
      - --enable-prefix-caching
      - --max-model-len=auto
    volumes:
      - ${MODEL:?}:/model:ro
    gpus: all
    shm_size: 2gb
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
      start_period: 15m
    restart: unless-stopped

  gateway:
    build:
      context: ..
      dockerfile: serve/Dockerfile
    command:
      - gateway
      - --host=0.0.0.0
      - --upstream=${UPSTREAM:?}
      - --record=/traffic
      - --mode=${MODE:-shadow}
      - --model=/model
      - --replica=http://vllm:8000/v1
    environment:
      REACTUNE_GATEWAY_KEYS: ${REACTUNE_GATEWAY_KEYS:?}
      REACTUNE_ADMIN_KEY: ${REACTUNE_ADMIN_KEY:-}
      OPENAI_API_KEY: ${OPENAI_API_KEY:-}
    ports:
      - 127.0.0.1:8080:8080
    volumes:
      - ${MODEL:?}:/model:ro
      - traffic:/traffic
    depends_on:
      vllm:
        condition: service_healthy
    stop_grace_period: 65s
    restart: unless-stopped

volumes:
  traffic:

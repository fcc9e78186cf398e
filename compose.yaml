# Tallybox with SQLite and no access to Docker: it stores query results, and answers 503 to jobs.
# To run jobs, add `-f compose-python.yaml`. See docs/deployment.md.
services:
  tallybox:
    build:
      context: .
      # Unset, they leave the Dockerfile's defaults.
      args:
        - BUILDER_IMAGE
        - RUNTIME_IMAGE
    image: ${TALLYBOX_IMAGE:-tallybox:local}
    restart: unless-stopped
    ports:
      - "127.0.0.1:${TALLYBOX_PORT:-8080}:8080"
    volumes:
      - data:/data
    environment:
      # Each comes from the shell or from .env. With no key, the first start makes one and prints it.
      TALLYBOX_API_KEY:
      TALLYBOX_SECRET_KEY:
      DATABASE_URL:
      PGPASSWORD:
      DISALLOWED_TOOLS:
      TALLYBOX_MAX_DESCRIPTION_LENGTH:
      PYTHON_SANDBOX_IMAGE:
      TALLYBOX_ADVERTISE_URL:
      TALLYBOX_BODY_BUDGET:
      TALLYBOX_BUILD_NETWORK:
      TALLYBOX_BUILD_TIMEOUT:
      TALLYBOX_COMPAT:
      TALLYBOX_CORS_ORIGINS:
      TALLYBOX_DEFAULT_ENVIRONMENT:
      TALLYBOX_DOCKER_RUNTIME:
      TALLYBOX_EGRESS_ALLOW:
      TALLYBOX_HEAVY_LIMITS:
      TALLYBOX_HOLD_TIME:
      TALLYBOX_HTTP_TIMEOUT:
      TALLYBOX_IMAGE_PULL:
      TALLYBOX_JUDGE:
      TALLYBOX_JUDGE_API_KEY:
      TALLYBOX_JUDGE_CALL_BYTES:
      TALLYBOX_JUDGE_MODEL:
      TALLYBOX_JUDGE_POLICY:
      TALLYBOX_JUDGE_TIMEOUT:
      TALLYBOX_JUDGE_URL:
      TALLYBOX_LOG:
      TALLYBOX_LOG_FORMAT:
      TALLYBOX_MAX_NOTEBOOKS:
      TALLYBOX_MAX_QUEUED:
      TALLYBOX_MAX_RUNNING:
      TALLYBOX_MAX_WAITING:
      TALLYBOX_NOTEBOOK_IDLE:
      TALLYBOX_POLICY_DENY:
      TALLYBOX_POOL_IDLE:
      TALLYBOX_POOL_MEMORY:
      TALLYBOX_POOL_SIZE:
      TALLYBOX_PRELOAD_SLOTS:
      TALLYBOX_REPLICA_LEASE:
      TALLYBOX_RETENTION:
      TALLYBOX_REUSE:
      TALLYBOX_SCIENCE_IMAGE:
      TALLYBOX_SHUTDOWN_TIMEOUT:
      TALLYBOX_SIGNING_KEY:
      TALLYBOX_SPARE_RUNNING:
      TALLYBOX_STANDARD_LIMITS:
      TALLYBOX_TENANT_MAX_RUNNING:
      TALLYBOX_TENANT_RATE:
      TALLYBOX_TENANT_STORAGE:
      TALLYBOX_TOOL_WAIT:
      # For building environments; jobs get none of them. A private authority needs deploy/compose-ca.yaml.
      PIP_INDEX_URL:
      PIP_EXTRA_INDEX_URL:
      PIP_TRUSTED_HOST:
      PIP_PROXY:
      PIP_TIMEOUT:
      PIP_DEFAULT_TIMEOUT:
      PIP_ONLY_BINARY:
      # Under their own names, those that are unset here would erase the proxy in Docker's config.json.
      BUILD_HTTP_PROXY: ${HTTP_PROXY:-}
      BUILD_HTTPS_PROXY: ${HTTPS_PROXY:-}
      BUILD_ALL_PROXY: ${ALL_PROXY:-}
      BUILD_NO_PROXY: ${NO_PROXY:-}
      BUILD_http_proxy: ${http_proxy:-}
      BUILD_https_proxy: ${https_proxy:-}
      BUILD_all_proxy: ${all_proxy:-}
      BUILD_no_proxy: ${no_proxy:-}
    read_only: true
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true
    # The service gives accepted jobs 11 minutes, and exits as soon as they have finished.
    stop_grace_period: 12m
    logging:
      driver: json-file
      options:
        max-size: 10m
        max-file: "5"

volumes:
  data:

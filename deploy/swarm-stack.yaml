# One replica on each node of a swarm. Each runs jobs on its own node's Docker engine, and they share only PostgreSQL.
# docs/deployment.md says how to make the three secrets.
#
#   TALLYBOX_IMAGE=registry.example.org/tallybox:0.1.0 PYTHON_DOCKER_GID=999 \
#     docker stack deploy -c deploy/swarm-stack.yaml tallybox
version: "3.8"

services:
  tallybox:
    image: ${TALLYBOX_IMAGE:?name an image that every node has or can pull}
    # A stack has no group_add. The socket's group must have this GID on every node.
    user: "10001:${PYTHON_DOCKER_GID:?give the GID of the Docker socket}"
    # Read at start, the secrets stay out of `docker inspect`.
    entrypoint:
      - sh
      - -ec
      - |
        DATABASE_URL=$$(cat /run/secrets/tallybox_database_url)
        TALLYBOX_API_KEY=$$(cat /run/secrets/tallybox_api_key)
        TALLYBOX_SECRET_KEY=$$(cat /run/secrets/tallybox_secret_key)
        : "$${DATABASE_URL:?the secret is empty}" "$${TALLYBOX_API_KEY:?the secret is empty}"
        export DATABASE_URL TALLYBOX_API_KEY TALLYBOX_SECRET_KEY
        exec tallybox
    secrets:
      - tallybox_database_url
      - tallybox_api_key
      - tallybox_secret_key
    # Add further settings here.
    environment:
      PYTHON_SANDBOX_IMAGE: ${PYTHON_SANDBOX_IMAGE:-}
      TALLYBOX_DEFAULT_ENVIRONMENT: ${TALLYBOX_DEFAULT_ENVIRONMENT:-}
      TALLYBOX_IMAGE_PULL: ${TALLYBOX_IMAGE_PULL:-}
      TALLYBOX_SIGNING_KEY: ${TALLYBOX_SIGNING_KEY:-}
    ports:
      # On every address of each node, for a load balancer that asks /readyz. The routing mesh would also send jobs to a
      # node that is still building its image.
      - target: 8080
        published: ${TALLYBOX_PORT:-8080}
        mode: host
    volumes:
      - type: bind
        source: ${PYTHON_DOCKER_SOCKET:-/var/run/docker.sock}
        target: /var/run/docker.sock
      # This volume holds temporary files, and the node's own signing key unless one is shared.
      - data:/data
    read_only: true
    cap_drop:
      - ALL
    # The service gives accepted jobs 11 minutes, and exits as soon as they have finished.
    stop_grace_period: 12m
    logging:
      driver: json-file
      options:
        max-size: 10m
        max-file: "5"
    deploy:
      mode: global
      update_config:
        parallelism: 1
        order: stop-first
        monitor: 30s
        # Not `rollback`, which would not undo a migration.
        failure_action: pause

secrets:
  tallybox_database_url:
    external: true
  tallybox_api_key:
    external: true
  tallybox_secret_key:
    external: true

volumes:
  data:

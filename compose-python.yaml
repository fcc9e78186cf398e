# Lets the service start sandboxes as sibling containers:
#
#   docker compose -f compose.yaml -f compose-python.yaml up
#
# The socket is as good as root on the engine's machine. Only the service gets it; a job never does.
# `tallybox doctor` prints both values, and with a wrong GID the service's 503 names the right one.
services:
  tallybox:
    volumes:
      - type: bind
        source: ${PYTHON_DOCKER_SOCKET:-/var/run/docker.sock}
        target: /var/run/docker.sock
    group_add:
      - "${PYTHON_DOCKER_GID:-0}"
    security_opt:
      # SELinux keeps a container from connecting to the engine's socket. Sandboxes keep their own label.
      - label=disable

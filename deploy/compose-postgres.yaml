# Keeps the records in PostgreSQL instead of SQLite. Nothing is carried over from a SQLite file.
#
#   echo "POSTGRES_PASSWORD=$(openssl rand -hex 16)" >> .env
#   docker compose -f compose.yaml -f compose-python.yaml -f deploy/compose-postgres.yaml up
services:
  tallybox:
    environment:
      DATABASE_URL: postgres://tallybox@postgres/tallybox
      # Outside the URL, a password needs no escaping.
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    networks:
      - default
      - database
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: ${POSTGRES_IMAGE:-postgres:15}
    restart: unless-stopped
    environment:
      POSTGRES_USER: tallybox
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
      # The images' own default differs before and from version 18. With this, the volume is the data folder on all.
      PGDATA: /var/lib/tallybox-postgres
    networks:
      - database
    volumes:
      - postgres:/var/lib/tallybox-postgres
    shm_size: 256m
    healthcheck:
      # Over TCP, because the server that initialises the volume answers only on its Unix socket.
      test: ["CMD", "pg_isready", "--host=127.0.0.1", "--username=tallybox"]
      interval: 5s
      start_period: 60s

networks:
  database:
    internal: true

volumes:
  postgres:

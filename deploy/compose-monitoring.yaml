# Adds Prometheus and Grafana, on loopback. See docs/monitoring.md.
#
#   echo "GRAFANA_PASSWORD=$(openssl rand -hex 16)" >> .env
#   docker compose -f compose.yaml -f compose-python.yaml -f deploy/compose-monitoring.yaml up
#
# Compose resolves the paths below from the folder of the first file.
services:
  prometheus:
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    restart: unless-stopped
    ports:
      - "127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true

  grafana:
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.1.0}
    restart: unless-stopped
    ports:
      - "127.0.0.1:${GRAFANA_PORT:-3000}:3000"
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/tallybox.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    volumes:
      - ./deploy/grafana/datasource.yaml:/etc/grafana/provisioning/datasources/tallybox.yaml:ro
      - ./deploy/grafana/provider.yaml:/etc/grafana/provisioning/dashboards/tallybox.yaml:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true

volumes:
  prometheus:
  grafana:

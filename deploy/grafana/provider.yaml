apiVersion: 1
providers:
  - name: tallybox
    type: file
    options:
      path: /etc/grafana/dashboards

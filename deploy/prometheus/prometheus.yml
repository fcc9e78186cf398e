global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yaml

scrape_configs:
  # The rules and the dashboard select on this job name.
  - job_name: tallybox
    static_configs:
      - targets: ["tallybox:8080"]

global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files:
  - rules.yml

scrape_configs:
  - job_name: gkm-updater
    static_configs:
      - targets: ["updater:8081"]

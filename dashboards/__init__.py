"""The source of the Prometheus rules and the Grafana files. `make dashboards` writes them."""

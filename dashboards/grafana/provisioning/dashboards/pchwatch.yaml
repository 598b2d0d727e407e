# Written by `make dashboards` from the Python files in dashboards/. Do not edit.
apiVersion: 1
providers:
- name: pchwatch
  folder: pchwatch
  type: file
  options:
    path: /var/lib/grafana/dashboards/pchwatch

# Written by pchwatch. Do not edit: `pchwatch-hub export` replaces this file.
apiVersion: 1
providers:
- name: pchwatch
  folder: pchwatch
  type: file
  options:
    path: /var/lib/grafana/dashboards/pchwatch

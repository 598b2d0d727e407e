{{- if .Values.serviceMonitor.enabled }}
{{- $jobs := dict "api" .Values.serviceMonitor.job }}
{{- if and .Values.agent.enabled (not .Values.agent.tokenSecret) }}
{{- $_ := set $jobs "agent" "pchwatch-agent" }}
{{- end }}
{{- range $component, $job := $jobs }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "pchwatch.name" $ }}-{{ $component }}
  labels: {{- merge (dict) ($.Values.serviceMonitor.labels | default dict) (include "pchwatch.labels" (list $ $component) | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "pchwatch.selector" (list $ $component) | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ $.Values.serviceMonitor.interval }}
      {{- if and (eq $component "api") (include "pchwatch.metricsKey" $) }}
      authorization:
        credentials:
          name: {{ include "pchwatch.secret" $ | quote }}
          key: {{ include "pchwatch.metricsKey" $ | quote }}
      {{- end }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ quote $job }}}
{{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "pchwatch.name" . }}
  labels: {{- merge (dict) (.Values.prometheusRule.labels | default dict) (include "pchwatch.labels" (list . "rules") | fromYaml) | toYaml | nindent 4 }}
spec: {{- include "pchwatch.linked" (list . "files/rules.yaml") | nindent 2 }}
{{- end }}
{{- if .Values.dashboards.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "pchwatch.name" . }}-dashboards
  labels: {{- merge (dict) (.Values.dashboards.labels | default dict) (include "pchwatch.labels" (list . "dashboards") | fromYaml) | toYaml | nindent 4 }}
data:
  {{- range $path, $_ := .Files.Glob "files/*.json" }}
  {{ base $path }}: | {{- include "pchwatch.linked" (list $ $path) | nindent 4 }}
  {{- end }}
{{- end }}

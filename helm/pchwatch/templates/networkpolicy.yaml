{{- if .Values.networkPolicy.enabled }}
{{- $hub := list }}
{{- range list "api" "worker" }}
{{- $hub = append $hub (dict "podSelector" (dict "matchLabels" (include "pchwatch.selector" (list $ .) | fromYaml))) }}
{{- end }}
{{- $allowed := dict "worker" list "api" (list (dict "from" (.Values.networkPolicy.apiFrom | default list) "ports" (list (dict "port" "http")))) }}
{{- if not .Values.redis.externalUrl }}
{{- $_ := set $allowed "redis" (list (dict "from" $hub "ports" (list (dict "port" "redis")))) }}
{{- end }}
{{- if and .Values.agent.enabled .Values.networkPolicy.apiFrom }}
{{- $agents := dict "podSelector" (dict "matchLabels" (include "pchwatch.selector" (list $ "agent") | fromYaml)) }}
{{- $_ := set (first $allowed.api) "from" (append .Values.networkPolicy.apiFrom $agents) }}
{{- end }}
{{- range $component, $rules := $allowed }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "pchwatch.name" $ }}-{{ $component }}
  labels: {{- include "pchwatch.labels" (list $ $component) | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "pchwatch.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress]
  ingress: {{- toYaml $rules | nindent 4 }}
{{- end }}
{{- end }}

{{/* Short enough for a suffix, and for the hash that a StatefulSet adds to its pods' labels. */}}
{{- define "pchwatch.name" -}}
{{- $name := contains "pchwatch" .Release.Name | ternary .Release.Name (printf "%s-pchwatch" .Release.Name) | replace "." "-" -}}
{{- if not (regexMatch "^[a-z]" $name) }}{{ $name = printf "r%s" $name }}{{ end -}}
{{- if gt (len $name) 44 }}{{ $name = printf "%s-%s" (trunc 37 $name | trimSuffix "-") (sha256sum .Release.Name | trunc 6) }}{{ end -}}
{{- $name -}}
{{- end }}

{{/* These two take (list $ COMPONENT). */}}
{{- define "pchwatch.selector" -}}
app.kubernetes.io/name: pchwatch
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "pchwatch.labels" -}}
{{ include "pchwatch.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "pchwatch.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "pchwatch.secret" -}}
{{ .Values.existingSecret | default (include "pchwatch.name" .) }}
{{- end }}

{{/* Kubernetes expands $(NAME) in a container's arguments and variables, and $$ to $. */}}
{{- define "pchwatch.literal" -}}
{{ replace "$" "$$" . | toJson }}
{{- end }}

{{- define "pchwatch.hubUrl" -}}
{{- if .Values.links.hub -}}
{{ trimSuffix "/" .Values.links.hub }}
{{- else if .Values.ingress.enabled -}}
http{{ if .Values.ingress.tlsSecret }}s{{ end }}://{{ .Values.ingress.host }}
{{- else -}}
http://127.0.0.1:9418
{{- end -}}
{{- end }}

{{/* (list $ FILE): a generated file, with its default links replaced. */}}
{{- define "pchwatch.linked" -}}
{{- $ := first . -}}
{{ $.Files.Get (last .)
  | replace "http://127.0.0.1:9418" (include "pchwatch.hubUrl" $)
  | replace "docs/runbooks.md" ($.Values.links.runbooks | default "docs/runbooks.md") }}
{{- end }}

{{- define "pchwatch.redisPassword" -}}
valueFrom:
  secretKeyRef:
    name: {{ include "pchwatch.secret" . | quote }}
    key: redis-password
    {{- if .Values.redis.externalUrl }}
    optional: true
    {{- end }}
{{- end }}

{{- define "pchwatch.redisEnv" -}}
- name: PCHWATCH_REDIS
  value: {{ .Values.redis.externalUrl | default (printf "redis://%s-redis:%d/0" (include "pchwatch.name" .) (int .Values.redis.port)) | quote }}
- name: PCHWATCH_REDIS_PASSWORD
  {{- include "pchwatch.redisPassword" . | nindent 2 }}
{{- end }}

{{- define "pchwatch.podBasics" -}}
automountServiceAccountToken: false
# Service links would add variables named PCHWATCH_*, which is where settings come from.
enableServiceLinks: false
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "pchwatch.hubPod" -}}
{{ include "pchwatch.podBasics" . }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile:
    type: RuntimeDefault
{{- with pick .Values "nodeSelector" "tolerations" "affinity" }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "pchwatch.restricted" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* The Secret's key with the token that opens /metrics. Empty: it is not known to have one. */}}
{{- define "pchwatch.metricsKey" -}}
{{- .Values.existingSecret | empty | ternary "metrics-token" (.Values.metricsTokenKey | default "") -}}
{{- end }}

{{- if not .Values.existingSecret }}
{{- $before := (lookup "v1" "Secret" .Release.Namespace (include "pchwatch.name" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "pchwatch.name" . }}
  labels: {{- include "pchwatch.labels" (list . "api") | nindent 4 }}
data:
  admin-token: {{ get $before "admin-token" | default (randAlphaNum 43 | b64enc) | quote }}
  metrics-token: {{ get $before "metrics-token" | default (randAlphaNum 43 | b64enc) | quote }}
  {{- if not .Values.redis.externalUrl }}
  redis-password: {{ get $before "redis-password" | default (randAlphaNum 43 | b64enc) | quote }}
  {{- end }}
{{- end }}

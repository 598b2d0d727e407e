{{- if .Values.ingress.enabled }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "pchwatch.name" . }}
  labels: {{- include "pchwatch.labels" (list . "api") | nindent 4 }}
  {{- with .Values.ingress.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - hosts: [{{ quote $.Values.ingress.host }}]
      secretName: {{ quote . }}
  {{- end }}
  rules:
    - host: {{ required "ingress.host is required when ingress.enabled is true" .Values.ingress.host | quote }}
      http:
        # Not /metrics, which names the owners. ingress-nginx refuses a dot in an Exact or Prefix path.
        paths:
          {{- range $path, $type := dict "/" "Exact" "/api" "Prefix" "/incidents" "Prefix" "/workers" "Prefix" "/repairs" "Prefix" "/builds" "Prefix" "/pipelines" "Exact" "/stores" "Exact" "/audit" "Exact" "/login" "Exact" "/logout" "Exact" "/openapi.json" "ImplementationSpecific" }}
          - path: {{ $path }}
            pathType: {{ $type }}
            backend:
              service:
                name: {{ include "pchwatch.name" $ }}
                port: {name: http}
          {{- end }}
{{- end }}

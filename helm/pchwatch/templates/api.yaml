apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "pchwatch.name" . }}-api
  labels: {{- include "pchwatch.labels" (list . "api") | nindent 4 }}
spec:
  replicas: {{ .Values.api.replicas }}
  selector:
    matchLabels: {{- include "pchwatch.selector" (list . "api") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "pchwatch.labels" (list . "api") | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "pchwatch.hubPod" . | nindent 6 }}
      containers:
        - name: api
          image: {{ include "pchwatch.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [pchwatch-hub, serve]
          env:
            - name: PCHWATCH_LISTEN
              value: {{ printf (contains ":" .Values.api.listenHost | ternary "[%s]:%d" "%s:%d") .Values.api.listenHost (int .Values.api.port) | quote }}
            {{- include "pchwatch.redisEnv" . | nindent 12 }}
            - name: PCHWATCH_ADMIN_TOKEN
              valueFrom:
                secretKeyRef:
                  name: {{ include "pchwatch.secret" . | quote }}
                  key: admin-token
            {{- if include "pchwatch.metricsKey" . }}
            - name: PCHWATCH_METRICS_TOKEN
              valueFrom:
                secretKeyRef:
                  name: {{ include "pchwatch.secret" . | quote }}
                  key: {{ include "pchwatch.metricsKey" . | quote }}
            {{- else if .Values.serviceMonitor.enabled }}
            {{- if ne .Values.service.type "ClusterIP" }}
            {{- fail "metricsTokenKey is required with existingSecret and serviceMonitor, unless service.type is ClusterIP" }}
            {{- end }}
            - name: PCHWATCH_METRICS_AUTH
              value: "false"
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ .Values.api.port }}}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources: {{- toYaml .Values.api.resources | nindent 12 }}
          {{- include "pchwatch.restricted" . | nindent 10 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "pchwatch.name" . }}
  labels: {{- include "pchwatch.labels" (list . "api") | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "pchwatch.selector" (list . "api") | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.api.port }}, targetPort: http}

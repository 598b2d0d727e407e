{{- if not .Values.redis.externalUrl }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "pchwatch.name" . }}-redis
  labels: {{- include "pchwatch.labels" (list . "redis") | nindent 4 }}
spec:
  serviceName: {{ include "pchwatch.name" . }}-redis
  replicas: 1
  selector:
    matchLabels: {{- include "pchwatch.selector" (list . "redis") | nindent 6 }}
  template:
    metadata:
      # No version label, so that an upgrade of the hub does not restart Redis.
      labels: {{- include "pchwatch.selector" (list . "redis") | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "pchwatch.hubPod" . | nindent 6 }}
      containers:
        - name: redis
          image: {{ .Values.redis.image | quote }}
          command: [redis-server]
          args:
            - --port
            - {{ .Values.redis.port | quote }}
            - --dir
            - /data
            - --requirepass
            - $(REDISCLI_AUTH)
            # An agent deletes a report once the hub has acknowledged it.
            - --appendonly
            - "yes"
            - --appendfsync
            - always
            - --save
            - ""
          env:
            - name: REDISCLI_AUTH
              {{- include "pchwatch.redisPassword" . | nindent 14 }}
          ports:
            - {name: redis, containerPort: {{ .Values.redis.port }}}
          livenessProbe:
            tcpSocket: {port: redis}
            initialDelaySeconds: 10
          readinessProbe:
            exec:
              command: [redis-cli, -e, -p, {{ .Values.redis.port | quote }}, ping]
            timeoutSeconds: 5
          resources: {{- toYaml .Values.redis.resources | nindent 12 }}
          {{- include "pchwatch.restricted" . | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
  {{- if .Values.redis.persistence.enabled }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.redis.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.redis.persistence.size }}
  {{- else }}
      volumes:
        - {name: data, emptyDir: {}}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "pchwatch.name" . }}-redis
  labels: {{- include "pchwatch.labels" (list . "redis") | nindent 4 }}
spec:
  selector: {{- include "pchwatch.selector" (list . "redis") | nindent 4 }}
  ports:
    - {name: redis, port: {{ .Values.redis.port }}, targetPort: redis}
{{- end }}

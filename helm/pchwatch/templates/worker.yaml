# Any number of replicas: a lease in Redis lets one of them send each periodic task.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "pchwatch.name" . }}-worker
  labels: {{- include "pchwatch.labels" (list . "worker") | nindent 4 }}
spec:
  replicas: {{ .Values.worker.replicas }}
  selector:
    matchLabels: {{- include "pchwatch.selector" (list . "worker") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "pchwatch.labels" (list . "worker") | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "pchwatch.hubPod" . | nindent 6 }}
      containers:
        - name: worker
          image: {{ include "pchwatch.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [pchwatch-hub, worker]
          env:
            {{- include "pchwatch.redisEnv" . | nindent 12 }}
            - name: PCHWATCH_CONCURRENCY
              value: {{ .Values.worker.concurrency | quote }}
            {{- with .Values.worker.buildbotUrl }}
            - name: PCHWATCH_BUILDBOT_URL
              value: {{ quote . }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          # It serves nothing, so this only shows that it can use Redis. PchwatchQueueStuck
          # tells whether it works.
          readinessProbe:
            exec:
              command: [pchwatch-hub, token, list]
            periodSeconds: 60
            timeoutSeconds: 20
          resources: {{- toYaml .Values.worker.resources | nindent 12 }}
          {{- include "pchwatch.restricted" . | nindent 10 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}

{{- if .Values.agent.enabled }}
{{- $agent := .Values.agent }}
{{- if not $agent.dirs }}
{{- fail "agent.dirs is required when agent.enabled is true" }}
{{- end }}
{{- if not (or $agent.toolchainDirs $agent.image) }}
{{- fail "agent.toolchainDirs or agent.image is required: an agent that cannot see the compiler's headers would call every PCH stale" }}
{{- end }}
{{- $mounted := concat $agent.dirs $agent.toolchainDirs | uniq }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "pchwatch.name" . }}-agent
  labels: {{- include "pchwatch.labels" (list . "agent") | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "pchwatch.selector" (list . "agent") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "pchwatch.labels" (list . "agent") | nindent 8 }}
    spec:
      {{- include "pchwatch.podBasics" . | nindent 6 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: {{ int64 $agent.runAsUser }}
        runAsGroup: {{ int64 $agent.runAsGroup }}
        seccompProfile:
          type: RuntimeDefault
      {{- with pick $agent "nodeSelector" "tolerations" }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
      containers:
        - name: agent
          image: {{ $agent.image | default (include "pchwatch.image" .) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [pchwatch, watch]
          args:
            - --deep-budget=0
            - --
            {{- range $agent.dirs }}
            - {{ include "pchwatch.literal" . }}
            {{- end }}
          env:
            - name: PCHWATCH_WORKER
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: PCHWATCH_METRICS
              value: $(POD_IP):{{ $agent.port }}
            - name: PCHWATCH_STATE_DIR
              value: /var/lib/pchwatch
            {{- with $agent.owner }}
            - name: PCHWATCH_OWNER
              value: {{ include "pchwatch.literal" . }}
            {{- end }}
            {{- if $agent.tokenSecret }}
            - name: PCHWATCH_HUB
              value: http://{{ include "pchwatch.name" . }}:{{ .Values.api.port }}
            - name: PCHWATCH_TOKEN_FILE
              value: /run/pchwatch/token
            {{- end }}
          ports:
            - {name: http, containerPort: {{ $agent.port }}}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 30
            timeoutSeconds: 10
          resources: {{- toYaml $agent.resources | nindent 12 }}
          {{- include "pchwatch.restricted" . | nindent 10 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: state, mountPath: /var/lib/pchwatch}
            {{- if $agent.tokenSecret }}
            # Only this node's token.
            - {name: token, mountPath: /run/pchwatch/token, subPathExpr: $(PCHWATCH_WORKER), readOnly: true}
            {{- end }}
            {{- range $index, $dir := $mounted }}
            - {name: host-{{ $index }}, mountPath: {{ toJson $dir }}, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- with $agent.stateDir }}
        - {name: state, hostPath: {path: {{ toJson . }}, type: Directory}}
        {{- else }}
        - {name: state, emptyDir: {}}
        {{- end }}
        {{- with $agent.tokenSecret }}
        - {name: token, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- range $index, $dir := $mounted }}
        - {name: host-{{ $index }}, hostPath: {path: {{ toJson $dir }}, type: Directory}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "pchwatch.name" . }}-agent
  labels: {{- include "pchwatch.labels" (list . "agent") | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "pchwatch.selector" (list . "agent") | nindent 4 }}
  ports:
    - {name: http, port: {{ $agent.port }}, targetPort: http}
{{- end }}

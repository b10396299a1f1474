{{- if .Values.proxy.enabled -}}
{{- $name := printf "%s-proxy" (include "ebbcache.name" .) -}}
{{- $proxy := list . "proxy" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "ebbcache.labels" $proxy | nindent 4 }}
spec:
  replicas: {{ .Values.proxy.replicas }}
  selector:
    matchLabels: {{- include "ebbcache.selector" $proxy | nindent 6 }}
  template:
    metadata:
      labels: {{- include "ebbcache.podLabels" $proxy | nindent 8 }}
      {{- $checksum := include (print .Template.BasePath "/proxy-config.yaml") . | sha256sum }}
      annotations: {{- merge (dict "checksum/config" $checksum) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      {{- /* As process 1, twemproxy ignores SIGTERM. It serves until the Service has dropped it, and is then killed. */}}
      terminationGracePeriodSeconds: 10
      {{- include "ebbcache.pod" . | nindent 6 }}
      {{- include "ebbcache.spread" (list . (include "ebbcache.selector" $proxy)) | nindent 6 }}
      containers:
        - name: nutcracker
          {{- include "ebbcache.container" (list . .Values.proxy.image) | nindent 10 }}
          workingDir: /proxy
          command:
            - sh
            - -euc
            - |
              {{- .Files.Get "files/start-proxy.sh" | trim | nindent 14 }}
          ports:
            - {name: redis, containerPort: 6379}
          resources: {{- toYaml .Values.proxy.resources | nindent 12 }}
          readinessProbe:
            tcpSocket: {port: redis}
            periodSeconds: 2
          livenessProbe:
            tcpSocket: {port: redis}
          volumeMounts:
            - {name: config, mountPath: /proxy/config, readOnly: true}
            - {name: run, mountPath: /proxy/run}
            {{- if .Values.auth.enabled }}
            - {name: password, mountPath: /proxy/secret, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ $name }}
        - name: run
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        {{- if .Values.auth.enabled }}
        {{- include "ebbcache.passwordVolume" . | nindent 8 }}
        {{- end }}
{{- end }}

{{- if .Values.benchmark.enabled -}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- /* A Job cannot change, so other values make another Job. */}}
  name: {{ include "ebbcache.name" . }}-benchmark-{{ list .Values .Chart.Version | toJson | sha256sum | trunc 6 }}
  labels: {{- include "ebbcache.labels" (list . "benchmark") | nindent 4 }}
spec:
  template:
    metadata:
      labels: {{- include "ebbcache.labels" (list . "benchmark") | nindent 8 }}
    spec:
      restartPolicy: OnFailure
      {{- include "ebbcache.clientPod" . | nindent 6 }}
      {{- /* It fails, and is run again, until the cache answers. */}}
      initContainers:
        {{- include "ebbcache.ping" (list . (include "ebbcache.host" .)) | nindent 8 }}
      containers:
        - name: memtier
          {{- include "ebbcache.container" (list . .Values.benchmark.image) | nindent 10 }}
          command:
            - memtier_benchmark
            - --server={{ include "ebbcache.host" . }}
            {{- if include "ebbcache.isCluster" . }}
            - --cluster-mode
            {{- end }}
            {{- if .Values.auth.enabled }}
            - --authenticate=$(EBBCACHE_PASSWORD)
            {{- end }}
            {{- if .Values.tls.existingSecret }}
            - --tls
            {{- end }}
            {{- include "ebbcache.clientTlsFlags" . | indent 12 }}
          args: {{- toYaml .Values.benchmark.args | nindent 12 }}
          resources: {{- toYaml .Values.benchmark.resources | nindent 12 }}
          {{- include "ebbcache.clientCredentials" . | indent 10 }}
{{- end }}

{{- $name := include "ebbcache.name" . -}}
{{- $labels := include "ebbcache.labels" (list . "metrics") | fromYaml -}}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels: {{- merge (dict) $labels .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    {{- /* Argo CD may rewrite the instance label of a Service, so the relabeling picks the release's by its name. */}}
    matchLabels:
      app.kubernetes.io/name: ebbcache
      app.kubernetes.io/component: metrics
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
      relabelings:
        - {action: keep, sourceLabels: [__meta_kubernetes_service_name], regex: {{ $name }}-metrics}
        - {action: replace, targetLabel: job, replacement: {{ include "ebbcache.job" . }}}
        - {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_name]}
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{- merge (dict) $labels .Values.alerts.labels | toYaml | nindent 4 }}
spec:
  {{- $job := include "ebbcache.job" . | quote }}
  {{- $rules := .Files.Get "files/alerts.yaml" | replace `job="ebbcache"` (print "job=" $job) | replace "job: ebbcache" (print "job: " $job) }}
  {{- $rules | replace "vector(0)) < 1" (printf "vector(0)) < %d" (add1 .Values.standbys | mul .Values.replicas)) | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  labels: {{- merge (dict) $labels .Values.dashboard.labels | toYaml | nindent 4 }}
data:
  ebbcache.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}

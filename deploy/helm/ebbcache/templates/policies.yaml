{{- $name := include "ebbcache.name" . -}}
{{- $budgets := dict -}}
{{- range include "ebbcache.sets" . | fromJsonArray }}
{{- $_ := set $budgets (printf "%s-cache" .name) (include "ebbcache.setSelector" (list $ .)) }}
{{- end }}
{{- if .Values.proxy.enabled }}
{{- $_ := set $budgets (printf "%s-proxy" $name) (include "ebbcache.selector" (list . "proxy")) }}
{{- end }}
{{- range $budget, $selector := .Values.podDisruptionBudget.enabled | ternary $budgets dict }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $budget }}
  labels: {{- include "ebbcache.labels" (list $ (get (fromYaml $selector) "app.kubernetes.io/component")) | nindent 4 }}
spec:
  maxUnavailable: {{ $.Values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- $selector | nindent 6 }}
{{- end }}
{{- range $component := .Values.proxy.enabled | ternary (list "cache" "proxy") (list "cache") }}
{{- $pods := list $ $component }}
{{- $hasStandbys := and $.Values.standbys (eq $component "cache") }}
{{- if $.Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-{{ $component }}
  labels: {{- include "ebbcache.labels" $pods | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "ebbcache.selector" $pods | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 6379}{{ if $hasStandbys }}, {port: 6380}{{ end }}]
      from:
        - podSelector:
            matchLabels: {{- omit (include "ebbcache.selector" $pods | fromYaml) "app.kubernetes.io/component" | toYaml | nindent 14 }}
        {{- with $.Values.networkPolicy.clients }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    {{- if $hasStandbys }}
    - ports: [{port: 6380, protocol: UDP}, {port: 6381}, {port: 6381, protocol: UDP}]
      from:
        - podSelector:
            matchLabels: {{- include "ebbcache.selector" $pods | nindent 14 }}
    {{- end }}
    {{- /* A rule with no peers would admit everyone. */}}
    {{- if and $.Values.networkPolicy.scrapers (eq $component "cache") }}
    - ports: [{port: 9121}]
      from: {{- toYaml $.Values.networkPolicy.scrapers | nindent 8 }}
    {{- end }}
{{- end }}
{{- end }}

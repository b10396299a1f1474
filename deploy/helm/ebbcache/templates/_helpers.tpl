{{/* Short enough for the longest suffix, and for the label that a StatefulSet gives its pods. */}}
{{- define "ebbcache.name" -}}
{{- $name := contains "ebbcache" .Release.Name | ternary .Release.Name (printf "%s-ebbcache" .Release.Name) -}}
{{- $name = .Values.fullnameOverride | default $name | replace "." "-" -}}
{{- if gt (len $name) 44 -}}
{{- $name = printf "%s-%s" (trunc 35 $name) (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{/* These three take the root and a component. */}}
{{- define "ebbcache.selector" -}}
app.kubernetes.io/name: ebbcache
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "ebbcache.labels" -}}
{{- $version := dict "app.kubernetes.io/version" (first .).Chart.AppVersion -}}
{{ merge (include "ebbcache.selector" . | fromYaml) $version ((first .).Values.commonLabels | default dict) | toYaml }}
{{- end -}}

{{- define "ebbcache.podLabels" -}}
{{ merge (include "ebbcache.labels" . | fromYaml) (first .).Values.podLabels | toYaml }}
{{- end -}}

{{/* It takes the root and the labels of the pods to spread, as YAML. */}}
{{- define "ebbcache.spread" -}}
{{- $selector := dict "labelSelector" (dict "matchLabels" (last . | fromYaml)) -}}
{{- $constraints := list -}}
{{- range (first .).Values.topologySpreadConstraints -}}
{{- $constraints = append $constraints (merge (deepCopy .) $selector) -}}
{{- end -}}
{{ dict "topologySpreadConstraints" $constraints | toYaml }}
{{- end -}}

{{/* What every pod has. */}}
{{- define "ebbcache.pod" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
  {{- with .Values.podSecurityContext }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end -}}

{{/* What every container has. It takes the root and an image, and ends inside securityContext. */}}
{{- define "ebbcache.container" -}}
{{- $root := first . -}}
{{- with last . -}}
{{- $version := .digest | empty | ternary (printf ":%s" (.tag | default $root.Chart.AppVersion)) (printf "@%s" .digest) -}}
image: {{ print .repository $version | quote }}
{{- end }}
imagePullPolicy: {{ $root.Values.imagePullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end -}}

{{- define "ebbcache.smallResources" -}}
resources:
  limits: {cpu: 100m, memory: 32Mi}
{{- end -}}

{{- define "ebbcache.passwordSecret" -}}
{{ .Values.auth.existingSecret | default (printf "%s-password" (include "ebbcache.name" .)) }}
{{- end -}}

{{- define "ebbcache.passwordVolume" -}}
- name: password
  secret:
    secretName: {{ include "ebbcache.passwordSecret" . | quote }}
    defaultMode: 288
    items:
      - {key: {{ .Values.auth.key | quote }}, path: password}
{{- end -}}

{{/* The Service that stands for the whole release. Several independent caches without a proxy have none. */}}
{{- define "ebbcache.front" -}}
{{- if or .Values.proxy.enabled (include "ebbcache.isCluster" .) (eq (int .Values.replicas) 1) }}{{ include "ebbcache.name" . }}{{ end -}}
{{- end -}}

{{/* The Service that examples and the benchmark use. */}}
{{- define "ebbcache.host" -}}
{{ include "ebbcache.front" . | default (printf "%s-0" (include "ebbcache.name" .)) }}
{{- end -}}

{{/* The job label of the release's series. */}}
{{- define "ebbcache.job" -}}
{{ .Release.Namespace }}/{{ include "ebbcache.name" . }}
{{- end -}}

{{/* A Kubernetes quantity as a plain number. */}}
{{- define "ebbcache.number" -}}
{{- $units := dict "" 1 "m" 1e-3 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- $unit := regexFind "[A-Za-z]*$" (toString .) -}}
{{ mulf (trimSuffix $unit (toString .)) (get $units $unit) }}
{{- end -}}

{{/* A value of `config` as the server reads it. YAML takes yes and no for booleans, and Helm would write a large number with an exponent. */}}
{{- define "ebbcache.argument" -}}
{{- if kindIs "bool" . }}{{ ternary "yes" "no" . }}{{ else if kindIs "string" . }}{{ default `""` . }}{{ else }}{{ toJson . }}{{ end -}}
{{- end -}}

{{/* The seconds in which another server gets a full cache, at 5 MB/s or at that share of it below one core. */}}
{{- define "ebbcache.copyTime" -}}
{{- $cores := include "ebbcache.number" (.Values.resources.limits.cpu | default 1) | minf 1 -}}
{{ divf (include "ebbcache.number" .Values.resources.limits.memory) 5e6 $cores | ceil | int }}
{{- end -}}

{{/* How long the last good copy waits: for a new pod, perhaps on a new node, and for that to copy the cache. */}}
{{- define "ebbcache.failoverTimeout" -}}
{{- $given := index .Values.config "failover-timeout" -}}
{{ kindIs "invalid" $given | ternary (include "ebbcache.copyTime" . | add 300) $given | int }}
{{- end -}}

{{/* Time to hand over, to send the last replies, and to save a full cache at 20 MB/s, or at that share of it below one core. */}}
{{- define "ebbcache.gracePeriod" -}}
{{- $base := empty .Values.standbys | ternary 30 (include "ebbcache.failoverTimeout" . | add 30) -}}
{{- if include "ebbcache.isCluster" . -}}
{{- /* A cache that is removed with slots gives them away first, perhaps after others. One that is only restarted does not wait. */ -}}
{{- $base = include "ebbcache.copyTime" . | add $base 600 -}}
{{- end -}}
{{- if not (kindIs "invalid" .Values.terminationGracePeriodSeconds) -}}
{{ int .Values.terminationGracePeriodSeconds }}
{{- else if .Values.persistence.enabled -}}
{{- $limits := .Values.resources.limits -}}
{{- $cores := include "ebbcache.number" ($limits.cpu | default 1) | minf 1 -}}
{{ divf (include "ebbcache.number" $limits.memory) 20e6 $cores | ceil | add $base }}
{{- else -}}
{{ $base }}
{{- end -}}
{{- end -}}

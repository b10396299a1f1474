{{- /*
A Service for writes selects one pod by its name, or else the proxies. So not even `kubectl scale` can put two caches
behind one address. Each cache has its own because twemproxy and many clients resolve a name only once.

With standbys the primary sets that selector, and the chart leaves it out so that no upgrade puts it back.
*/ -}}
{{- $name := include "ebbcache.name" . -}}
{{- $front := include "ebbcache.front" . -}}
{{- $services := dict -}}
{{- range $index, $set := include "ebbcache.sets" . | fromJsonArray }}
{{- if $.Values.standbys }}
{{- range .services }}
{{- $isOffered := or (eq . $name) (not (has $name $set.services)) }}
{{- $_ := set $services . dict }}
{{- $_ := set $services (printf "%s-read" .) (dict
    "selector" (include "ebbcache.setSelector" (list $ $set) | fromYaml) "port" "direct"
    "options" ($isOffered | ternary $.Values.readService dict)) }}
{{- end }}
{{- else if .cache }}
{{- $_ := set $services .cache (dict "selector" (dict "statefulset.kubernetes.io/pod-name" (printf "%s-0" .name))) }}
{{- else }}
{{- range until (int .pods) }}
{{- $pod := printf "%s-%d" $name . }}
{{- $_ := set $services $pod (dict "selector" (dict "statefulset.kubernetes.io/pod-name" $pod)) }}
{{- end }}
{{- end }}
{{- end }}
{{- if .Values.proxy.enabled }}
{{- $_ := set $services $name (dict "selector" (include "ebbcache.selector" (list . "proxy") | fromYaml)) }}
{{- else if include "ebbcache.isCluster" . }}
{{- /* Any node will do to ask for the map. */}}
{{- $_ := set $services $name (dict
    "selector" (include "ebbcache.selector" (list . "cache") | fromYaml) "options" .Values.service
    "port" (empty .Values.standbys | ternary "redis" "direct")) }}
{{- else if $front }}
{{- $_ := set $services $name (get $services (printf "%s-0" $name) | deepCopy) }}
{{- end -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-metrics
  labels: {{- include "ebbcache.labels" (list . "metrics") | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "ebbcache.selector" (list . "cache") | nindent 4 }}
  ports:
    - {name: metrics, port: 9121, targetPort: metrics}
{{- range $service, $it := $services }}
{{- $isOffered := and (not $it.port) (or (not $front) (eq $service $front)) }}
{{- $options := $isOffered | ternary $.Values.service $it.options | default dict }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $service }}
  labels: {{- include "ebbcache.labels" (list $ "cache") | nindent 4 }}
  {{- with merge (empty $it.selector | ternary (dict "ebbcache/routed" "by the primary") dict) ($options.annotations | default dict) }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $options.type | default "ClusterIP" }}
  {{- with $it.selector }}
  selector: {{- toYaml . | nindent 4 }}
  {{- else }}
  {{- /* The servers know sooner than any probe who can serve, and one that cannot passes its connections on. */}}
  publishNotReadyAddresses: true
  {{- end }}
  ports:
    - {name: redis, port: 6379, targetPort: {{ $it.port | default "redis" }}}
{{- end }}

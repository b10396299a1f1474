{{- /* What the schema cannot say. */ -}}
{{- $limit := include "ebbcache.number" .Values.resources.limits.memory | float64 }}
{{- if lt $limit 67108864.0 }}
{{- fail "resources.limits.memory must be at least 64Mi" }}
{{- end }}

{{- /* As the server derives it, unless it is given. */}}
{{- $maxmemory := subf (mulf $limit 0.8) 16777216 }}
{{- $directives := .Files.Get "files/directives.yaml" | fromYaml }}
{{- range $directive, $values := .Values.config }}
{{- range kindIs "slice" $values | ternary $values (list $values) }}
{{- if not (kindIs "invalid" .) }}
{{- $known := get $directives $directive }}
{{- $value := include "ebbcache.argument" . | trim | trimAll `"'` | lower }}
{{- if not $known }}
{{- fail (printf "config.%s is no directive; docs/settings.md lists them" $directive) }}
{{- else if not (regexMatch (printf "^(?i:%s)$" $known.pattern) $value) }}
{{- fail (printf "config.%s is refused: %s" $directive $known.hint) }}
{{- else if eq $directive "maxmemory" }}
{{- $units := dict "" 1 "b" 1 "k" 1e3 "m" 1e6 "g" 1e9 "kb" 1024 "mb" 1048576 "gb" 1073741824 }}
{{- $maxmemory = mulf (regexFind "^[0-9]+" $value) (get $units (regexFind "[a-z]*$" $value)) | default $maxmemory }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- if gt $maxmemory $limit }}
{{- fail "config.maxmemory is above resources.limits.memory; leave it out, and it follows the limit" }}
{{- end }}

{{- with .Values.persistence }}
{{- if and .enabled .existingClaim (gt (add $.Values.replicas $.Values.standbys) 1) }}
{{- fail "persistence.existingClaim is one volume, so it needs replicas=1 and standbys=0" }}
{{- else if and .existingClaim (not .enabled) }}
{{- fail "persistence.existingClaim needs persistence.enabled" }}
{{- else if and .enabled (not .existingClaim) (lt (include "ebbcache.number" .size | float64) (mulf $maxmemory 2)) }}
{{- fail (printf "persistence.size must be at least %dMi, for the old snapshot of a full cache and the new one" (divf $maxmemory 524288 | ceil | int)) }}
{{- end }}
{{- end }}
{{- if and .Values.proxy.enabled .Values.tls.existingSecret }}
{{- fail "twemproxy has no TLS: turn off proxy.enabled or tls.existingSecret" }}
{{- end }}
{{- if include "ebbcache.isCluster" . }}
{{- if .Values.proxy.enabled }}
{{- fail "a cluster needs no proxy: turn off proxy.enabled or cluster.enabled" }}
{{- else if gt (int .Values.replicas) 1000 }}
{{- fail "a cluster has at most 1000 caches" }}
{{- else if and .Values.cluster.slots (ne (len .Values.cluster.slots) (int .Values.replicas)) }}
{{- fail "cluster.slots needs one entry for each of the replicas, or none" }}
{{- else if or (hasKey .Values.config "cluster-enabled") .Values.config.replicaof .Values.config.slaveof }}
{{- fail "with cluster.enabled, leave out config.cluster-enabled and config.replicaof" }}
{{- end }}
{{- $ranges := list }}
{{- range regexFindAll "[^ ,]+" (.Values.cluster.slots | default list | join " ") -1 }}
{{- $ends := splitList "-" . }}
{{- $ranges = append $ranges (printf "%05d-%d" (first $ends | atoi) (last $ends | atoi)) }}
{{- end }}
{{- $next := 0 }}
{{- range empty $ranges | ternary list (append $ranges "16384-16384") | sortAlpha }}
{{- $ends := splitList "-" . }}
{{- if ne (first $ends | atoi) (int $next) }}
{{- fail (printf "cluster.slots must name each slot from 0 to 16383 once, and does not at %d" (min $next (first $ends | atoi))) }}
{{- end }}
{{- $next = last $ends | atoi | add1 }}
{{- end }}
{{- else if include "ebbcache.name" . | printf "%s-cluster" | lookup "v1" "ConfigMap" .Release.Namespace | dig "data" "caches" "1" | ne "1" }}
{{- fail "turning cluster.enabled off would lose the keys of all caches but one: first lower replicas to 1" }}
{{- end }}
{{- if and .Values.tls.authClients (not .Values.tls.existingSecret) }}
{{- fail "tls.authClients needs tls.existingSecret" }}
{{- end }}
{{- if and .Values.acl.standbyUser (not .Values.acl.existingSecret) }}
{{- fail "acl.standbyUser needs acl.existingSecret" }}
{{- end }}
{{- if and .Values.standbys (or .Values.config.replicaof .Values.config.slaveof) }}
{{- fail "with standbys the servers choose whom they follow; send REPLICAOF to the primary instead of setting config.replicaof" }}
{{- end }}
{{- if and .Values.alerts.enabled (not .Values.serviceMonitor.enabled) }}
{{- fail "alerts.enabled needs serviceMonitor.enabled, which gives the series their job label" }}
{{- end }}

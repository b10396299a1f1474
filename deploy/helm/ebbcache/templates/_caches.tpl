{{/* How the caches are laid out. Every template that depends on that asks here. */}}

{{/* Not empty if the caches form a cluster. An upgrade with --reuse-values may bring no `cluster` at all. */}}
{{- define "ebbcache.isCluster" -}}
{{- if (.Values.cluster | default dict).enabled }}true{{ end -}}
{{- end -}}

{{/* Not empty if the nodes of a cluster go by host names. */}}
{{- define "ebbcache.announcesNames" -}}
{{- if include "ebbcache.isCluster" . -}}
{{- if .Values.cluster.announce | default (empty .Values.tls.existingSecret | ternary "ip" "hostname") | eq "hostname" }}true{{ end -}}
{{- end -}}
{{- end -}}

{{/* Not empty if each cache has a StatefulSet of its own, whose pods are its copies. */}}
{{- define "ebbcache.hasCopies" -}}
{{- if or .Values.standbys (include "ebbcache.isCluster" .) }}true{{ end -}}
{{- end -}}

{{/* Not empty if the servers talk to the API server. */}}
{{- define "ebbcache.needsApi" -}}
{{- if or .Values.standbys (include "ebbcache.isCluster" .) }}true{{ end -}}
{{- end -}}

{{/*
The StatefulSets, as a JSON list. Each has a name, a number of pods, and the labels that tell its pods from the others'.
One of a single cache also has that cache's name, which its Lease and its own Service bear, and the Services that lead
to its primary.

A rollout replaces one pod of a StatefulSet at a time, which is what the copies of a cache need. The first keeps the name
that it has without standbys, and so its pod and its volume.
*/}}
{{- define "ebbcache.sets" -}}
{{- $name := include "ebbcache.name" . -}}
{{- $sets := list -}}
{{- if include "ebbcache.hasCopies" . -}}
{{- range until (int .Values.replicas) -}}
{{- $cache := printf "%s-%d" $name . -}}
{{- $services := and (eq (int $.Values.replicas) 1) (not $.Values.proxy.enabled) (not (include "ebbcache.isCluster" $)) | ternary (list $name $cache) (list $cache) -}}
{{- $set := dict "name" (eq . 0 | ternary $name (printf "%s-c%d" $name .)) "pods" (add1 $.Values.standbys) -}}
{{- $sets = append $sets (merge $set (dict "cache" $cache "services" $services "labels" (dict "ebbcache/cache" (toString .)))) -}}
{{- end -}}
{{- else -}}
{{- $sets = list (dict "name" $name "pods" .Values.replicas "labels" dict) -}}
{{- end -}}
{{ toJson $sets }}
{{- end -}}

{{/* The labels that select the pods of one of those. It takes the root and the set. */}}
{{- define "ebbcache.setSelector" -}}
{{ merge (include "ebbcache.selector" (list (first .) "cache") | fromYaml) (last .).labels | toYaml }}
{{- end -}}

{{/* Empty for the namespace's default. */}}
{{- define "ebbcache.serviceAccount" -}}
{{- $account := .Values.serviceAccount | default dict -}}
{{- if $account.name }}{{ $account.name }}
{{- else if or $account.create (include "ebbcache.needsApi" .) }}{{ include "ebbcache.name" . }}
{{- end -}}
{{- end -}}

{{- /*
What is asked of the cluster. The servers add the key `map`, which no upgrade touches. This is apart from their
configuration, so that a change restarts no pod.
*/ -}}
{{- if include "ebbcache.isCluster" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "ebbcache.name" . }}-cluster
  labels: {{- include "ebbcache.labels" (list . "cache") | nindent 4 }}
data:
  caches: {{ int .Values.replicas | quote }}
  slots: {{ .Values.cluster.slots | default list | join "\n" | quote }}
{{- end }}

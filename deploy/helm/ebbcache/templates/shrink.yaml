{{- /*
Empties the caches that an upgrade or a rollback removes, before their pods are deleted, or else makes it fail.

An upgrade that is seen to remove none goes without. Nothing is seen where the chart is rendered without a cluster, as by
Argo CD, and a rollback runs what was rendered long before.
*/ -}}
{{- if include "ebbcache.isCluster" . -}}
{{- $name := include "ebbcache.name" . -}}
{{- $map := printf "%s-cluster" $name -}}
{{- $isBlind := lookup "v1" "ConfigMap" .Release.Namespace $map | empty -}}
{{- $removes := printf "%s-c%d" $name (int .Values.replicas) | lookup "apps/v1" "StatefulSet" .Release.Namespace | empty | not -}}
{{ include "ebbcache.hook" (list . (dict
    "component" "shrink"
    "events" (or $isBlind $removes | ternary "pre-upgrade,pre-rollback" "pre-rollback")
    "rule" (dict "apiGroups" (list "") "resources" (list "configmaps") "resourceNames" (list $map) "verbs" (list "get" "patch"))
    "command" (list "shrink-cluster" $map (int .Values.replicas | toString) (.Values.cluster.slots | default list | join "\n"))
    "restartPolicy" "Never"
    "spec" (dict "backoffLimit" 0 "ttlSecondsAfterFinished" 600))) }}
{{- end }}

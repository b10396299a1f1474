{{- /*
A password drawn while rendering would change whenever the chart is rendered without a cluster, as Argo CD does. So no
manifest holds one: this Job draws it in the cluster. It may only create Secrets, so it cannot read or replace any.
*/ -}}
{{- if and .Values.auth.enabled (not .Values.auth.existingSecret) -}}
{{ include "ebbcache.hook" (list . (dict
    "component" "password"
    "events" "pre-install,pre-upgrade"
    "rule" (dict "apiGroups" (list "") "resources" (list "secrets") "verbs" (list "create"))
    "command" (list "create-password" (include "ebbcache.passwordSecret" .) .Values.auth.key)
    "restartPolicy" "OnFailure"
    "spec" (dict "ttlSecondsAfterFinished" 60))) }}
{{- end }}

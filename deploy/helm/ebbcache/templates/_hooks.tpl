{{/*
A Job that runs the binary before an install or upgrade, with rights of its own that Helm removes afterwards. It takes the
root and a dict: component, events, rule, command, restartPolicy, and further fields of the Job in spec.
*/}}
{{- define "ebbcache.hook" -}}
{{- $root := first . -}}
{{- $hook := last . -}}
{{- $name := printf "%s-%s" (include "ebbcache.name" $root) $hook.component -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "ebbcache.hookMetadata" (append . -2) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "ebbcache.hookMetadata" (append . -2) | nindent 2 }}
rules: {{- list $hook.rule | toYaml | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "ebbcache.hookMetadata" (append . -1) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "ebbcache.hookMetadata" (append . 0) | nindent 2 }}
    helm.sh/hook-output-log-policy: hook-failed
spec:
  {{- toYaml $hook.spec | nindent 2 }}
  template:
    metadata:
      labels: {{- include "ebbcache.labels" (list $root $hook.component) | nindent 8 }}
    spec:
      restartPolicy: {{ $hook.restartPolicy }}
      serviceAccountName: {{ $name }}
      {{- include "ebbcache.pod" $root | nindent 6 }}
      containers:
        - name: {{ $hook.component }}
          {{- include "ebbcache.container" (list $root $root.Values.image) | nindent 10 }}
          {{- include "ebbcache.smallResources" $root | nindent 10 }}
          command: {{ prepend $hook.command "ebbcache" | toJson }}
{{- end -}}

{{/* It takes those two and a weight, and ends inside annotations. */}}
{{- define "ebbcache.hookMetadata" -}}
{{- $hook := index . 1 -}}
name: {{ include "ebbcache.name" (first .) }}-{{ $hook.component }}
labels: {{- include "ebbcache.labels" (list (first .) $hook.component) | nindent 2 }}
annotations:
  helm.sh/hook: {{ $hook.events }}
  helm.sh/hook-weight: {{ last . | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end -}}

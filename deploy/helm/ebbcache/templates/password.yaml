{{- /*
A password drawn while rendering would change whenever the chart is rendered without a cluster, as Argo CD does. So no
manifest holds one: this Job draws it in the cluster. It may only create Secrets, so it cannot read or replace any.
*/ -}}
{{- define "ebbcache.passwordHook" -}}
name: {{ include "ebbcache.name" (first .) }}-password
labels: {{- include "ebbcache.labels" (list (first .) "password") | nindent 2 }}
annotations:
  helm.sh/hook: pre-install,pre-upgrade
  helm.sh/hook-weight: {{ last . | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end -}}
{{- if and .Values.auth.enabled (not .Values.auth.existingSecret) -}}
{{- $name := printf "%s-password" (include "ebbcache.name" .) -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "ebbcache.passwordHook" (list . -2) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "ebbcache.passwordHook" (list . -2) | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "ebbcache.passwordHook" (list . -1) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "ebbcache.passwordHook" (list . 0) | nindent 2 }}
spec:
  ttlSecondsAfterFinished: 60
  template:
    metadata:
      labels: {{- include "ebbcache.labels" (list . "password") | nindent 8 }}
    spec:
      restartPolicy: OnFailure
      serviceAccountName: {{ $name }}
      {{- include "ebbcache.pod" . | nindent 6 }}
      containers:
        - name: password
          {{- include "ebbcache.container" (list . .Values.image) | nindent 10 }}
          {{- include "ebbcache.smallResources" . | nindent 10 }}
          command: [ebbcache, create-password, {{ include "ebbcache.passwordSecret" . | quote }}, {{ quote .Values.auth.key }}]
{{- end }}

{{- $name := include "ebbcache.name" . -}}
{{- $labels := include "ebbcache.labels" (list . "cache") -}}
{{- $account := .Values.serviceAccount | default dict -}}
{{- if or $account.create (and (not $account.name) (include "ebbcache.needsApi" .)) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "ebbcache.serviceAccount" . }}
  labels: {{- $labels | nindent 4 }}
  {{- with $account.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- if include "ebbcache.needsApi" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
rules:
  {{- if include "ebbcache.isCluster" . }}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $name }}-cluster], verbs: [get, watch, patch]}
  {{- end }}
  {{- if .Values.standbys }}
  {{- range include "ebbcache.sets" . | fromJsonArray }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ .cache }}], verbs: [get, create, update, patch]}
  - {apiGroups: [""], resources: [services], resourceNames: {{ toJson .services }}, verbs: [get, patch]}
  - {apiGroups: [""], resources: [services], resourceNames: [{{ .cache }}-read], verbs: [get]}
  - {apiGroups: [""], resources: [pods], resourceNames: [{{ .name }}-0], verbs: [get]}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "ebbcache.serviceAccount" . }}}
{{- end }}

apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "ebbcache.name" . }}
  labels: {{- include "ebbcache.labels" (list . "cache") | nindent 4 }}
data:
  ebbcache.conf: |
    bind * -::*
    metrics-port 9121
    dir /data
    {{- if .Values.auth.enabled }}
    requirepass-file /secrets/password/password
    {{- else }}
    protected-mode no
    {{- end }}
    {{- if .Values.acl.existingSecret }}
    aclfile /secrets/acl/users.acl
    {{- end }}
    {{- if .Values.tls.existingSecret }}
    port 0
    tls-port 6379
    tls-cert-file /secrets/tls/tls.crt
    tls-key-file /secrets/tls/tls.key
    {{- if or .Values.tls.authClients (include "ebbcache.hasCopies" .) }}
    tls-ca-cert-file /secrets/tls/ca.crt
    {{- end }}
    {{- if not .Values.tls.authClients }}
    tls-auth-clients no
    {{- end }}
    {{- end }}
    {{- if include "ebbcache.hasCopies" . }}
    {{- if .Values.tls.existingSecret }}
    tls-replication yes
    {{- end }}
    {{- if .Values.acl.standbyUser }}
    masteruser {{ quote .Values.acl.standbyUser }}
    masterauth-file /secrets/acl/standby-password
    {{- else if .Values.auth.enabled }}
    masterauth-file /secrets/password/password
    {{- end }}
    {{- end }}
    {{- if include "ebbcache.isCluster" . }}
    cluster-enabled yes
    cluster-map {{ include "ebbcache.name" . }}-cluster
    {{- if include "ebbcache.announcesNames" . }}
    cluster-preferred-endpoint-type hostname
    {{- end }}
    {{- end }}
    {{- if .Values.persistence.enabled }}
    save {{ .Values.persistence.save }}
    {{- end }}
    {{- range $directive, $values := .Values.config }}
    {{- range kindIs "slice" $values | ternary $values (list $values) }}
    {{- if not (kindIs "invalid" .) }}
    {{ $directive }} {{ include "ebbcache.argument" . }}
    {{- end }}
    {{- end }}
    {{- end }}

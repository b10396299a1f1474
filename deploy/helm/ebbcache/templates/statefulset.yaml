{{- $name := include "ebbcache.name" . -}}
{{- $cache := list . "cache" -}}
{{- range $index, $set := include "ebbcache.sets" . | fromJsonArray }}
{{- with $ }}
{{- $selector := include "ebbcache.setSelector" (list . $set) }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $set.name }}
  labels: {{- include "ebbcache.labels" $cache | nindent 4 }}
spec:
  replicas: {{ $set.pods }}
  serviceName: {{ $name }}-metrics
  podManagementPolicy: Parallel
  {{- with .Values.updateStrategy }}
  updateStrategy: {{- toYaml . | nindent 4 }}
  {{- end }}
  selector:
    {{- /* The first one's cannot change when standbys are turned on. A StatefulSet takes only pods that bear its name. */}}
    matchLabels: {{- eq $index 0 | ternary (include "ebbcache.selector" $cache) $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (fromYaml $selector) (include "ebbcache.podLabels" $cache | fromYaml) | toYaml | nindent 8 }}
      {{- $checksum := include (print .Template.BasePath "/config.yaml") . | sha256sum }}
      annotations: {{- merge (dict "checksum/config" $checksum) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- /* Left out, it would keep an earlier value, which the API server copies to the field's old name. */}}
      serviceAccountName: {{ include "ebbcache.serviceAccount" . | default "default" }}
      automountServiceAccountToken: {{ include "ebbcache.needsApi" . | empty | not }}
      {{- if .Values.standbys }}
      {{- /* A new primary can end a frozen one only if that is not the first process of its namespace. */}}
      shareProcessNamespace: true
      {{- end }}
      terminationGracePeriodSeconds: {{ include "ebbcache.gracePeriod" . }}
      {{- include "ebbcache.pod" . | nindent 6 }}
      {{- include "ebbcache.spread" (list . $selector) | nindent 6 }}
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: ebbcache
          {{- include "ebbcache.container" (list . .Values.image) | nindent 10 }}
            {{- if .Values.ioUring.enabled }}
            seccompProfile:
              type: Localhost
              localhostProfile: {{ .Values.ioUring.seccompProfile | quote }}
            {{- end }}
          command: [ebbcache, /etc/ebbcache/ebbcache.conf]
          {{- $env := .Values.extraEnv | default list }}
          {{- if include "ebbcache.hasCopies" . }}
          {{- $env = prepend $env (dict "name" "POD_IP" "valueFrom" (dict "fieldRef" (dict "fieldPath" "status.podIP"))) }}
          args:
            - --replica-announce-ip=$(POD_IP)
            {{- if .Values.standbys }}
            - --failover-lease={{ $set.cache }}
            - --failover-timeout={{ include "ebbcache.failoverTimeout" . }}
            - --failover-services {{ join " " $set.services }}
            {{- end }}
            {{- if include "ebbcache.isCluster" . }}
            - --cluster-cache={{ $index }}
            {{- end }}
            {{- if include "ebbcache.announcesNames" . }}
            {{- $env = prepend $env (dict "name" "POD_NAME" "valueFrom" (dict "fieldRef" (dict "fieldPath" "metadata.name"))) }}
            - --cluster-announce-hostname=$(POD_NAME).{{ $name }}-metrics.{{ .Release.Namespace }}.svc
            {{- end }}
          {{- end }}
          {{- with $env }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: redis, containerPort: 6379}
            {{- if .Values.standbys }}
            - {name: direct, containerPort: 6380}
            - {name: heartbeats, containerPort: 6380, protocol: UDP}
            - {name: lifelines, containerPort: 6381}
            - {name: kill-switch, containerPort: 6381, protocol: UDP}
            {{- end }}
            - {name: metrics, containerPort: 9121}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          {{- /* The kernel kills a process that is over a new limit before it can evict anything. */}}
          resizePolicy:
            - {resourceName: cpu, restartPolicy: NotRequired}
            - {resourceName: memory, restartPolicy: RestartContainer}
          {{- /* Only readiness waits for a snapshot to load, so a long load never restarts the pod. */}}
          {{- range $probe, $path := dict "startup" "/livez" "liveness" "/livez" "readiness" "/readyz" }}
          {{ $probe }}Probe:
            httpGet: {port: metrics, path: {{ $path }}}
            {{- get $.Values.probes $probe | toYaml | nindent 12 }}
            {{- if and (ne $probe "readiness") (include "ebbcache.hasCopies" $) }}
            {{- /* A process that hangs has no use for the time in which others hand over. */}}
            terminationGracePeriodSeconds: 30
            {{- end }}
          {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/ebbcache, readOnly: true}
            {{- if .Values.auth.enabled }}
            - {name: password, mountPath: /secrets/password, readOnly: true}
            {{- end }}
            {{- if .Values.acl.existingSecret }}
            - {name: acl, mountPath: /secrets/acl, readOnly: true}
            {{- end }}
            {{- if .Values.tls.existingSecret }}
            - {name: tls, mountPath: /secrets/tls, readOnly: true}
            {{- end }}
            {{- if .Values.persistence.enabled }}
            - {name: data, mountPath: /data}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
        {{- with .Values.extraContainers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ $name }}
        {{- if .Values.auth.enabled }}
        {{- include "ebbcache.passwordVolume" . | nindent 8 }}
        {{- end }}
        {{- with .Values.acl.existingSecret }}
        - name: acl
          secret:
            secretName: {{ quote . }}
            defaultMode: 288
            items:
              - {key: {{ quote $.Values.acl.key }}, path: users.acl}
              {{- if $.Values.acl.standbyUser }}
              - {key: {{ $.Values.acl.standbyKey | default "standby-password" | quote }}, path: standby-password}
              {{- end }}
        {{- end }}
        {{- with .Values.tls.existingSecret }}
        - name: tls
          secret:
            secretName: {{ quote . }}
            defaultMode: 288
        {{- end }}
        {{- with .Values.persistence.existingClaim }}
        - name: data
          persistentVolumeClaim:
            claimName: {{ quote . }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  {{- if and .Values.persistence.enabled (not .Values.persistence.existingClaim) }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.persistence.size }}
  {{- end }}
{{- end }}
{{- end }}

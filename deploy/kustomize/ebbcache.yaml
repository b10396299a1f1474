# Generated from the chart by deploy/generate.
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ebbcache-cache
  labels:
    app.kubernetes.io/component: cache
    app.kubernetes.io/instance: ebbcache
    app.kubernetes.io/name: ebbcache
    app.kubernetes.io/version: 0.1.0
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: ebbcache
      app.kubernetes.io/instance: "ebbcache"
      app.kubernetes.io/component: cache
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 6379}]
      from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/instance: ebbcache
              app.kubernetes.io/name: ebbcache
        - podSelector: {}
    - ports: [{port: 9121}]
      from:
        - namespaceSelector: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ebbcache-cache
  labels:
    app.kubernetes.io/component: cache
    app.kubernetes.io/instance: ebbcache
    app.kubernetes.io/name: ebbcache
    app.kubernetes.io/version: 0.1.0
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/component: cache
      app.kubernetes.io/instance: ebbcache
      app.kubernetes.io/name: ebbcache
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: ebbcache
  labels:
    app.kubernetes.io/component: cache
    app.kubernetes.io/instance: ebbcache
    app.kubernetes.io/name: ebbcache
    app.kubernetes.io/version: 0.1.0
data:
  ebbcache.conf: |
    bind * -::*
    metrics-port 9121
    dir /data
    requirepass-file /secrets/password/password
    maxmemory-policy allkeys-adaptive
---
apiVersion: v1
kind: Service
metadata:
  name: ebbcache-metrics
  labels:
    app.kubernetes.io/component: metrics
    app.kubernetes.io/instance: ebbcache
    app.kubernetes.io/name: ebbcache
    app.kubernetes.io/version: 0.1.0
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: ebbcache
    app.kubernetes.io/instance: "ebbcache"
    app.kubernetes.io/component: cache
  ports:
    - {name: metrics, port: 9121, targetPort: metrics}
---
apiVersion: v1
kind: Service
metadata:
  name: ebbcache
  labels:
    app.kubernetes.io/component: cache
    app.kubernetes.io/instance: ebbcache
    app.kubernetes.io/name: ebbcache
    app.kubernetes.io/version: 0.1.0
spec:
  type: ClusterIP
  selector:
    statefulset.kubernetes.io/pod-name: ebbcache-0
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
apiVersion: v1
kind: Service
metadata:
  name: ebbcache-0
  labels:
    app.kubernetes.io/component: cache
    app.kubernetes.io/instance: ebbcache
    app.kubernetes.io/name: ebbcache
    app.kubernetes.io/version: 0.1.0
spec:
  type: ClusterIP
  selector:
    statefulset.kubernetes.io/pod-name: ebbcache-0
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ebbcache
  labels:
    app.kubernetes.io/component: cache
    app.kubernetes.io/instance: ebbcache
    app.kubernetes.io/name: ebbcache
    app.kubernetes.io/version: 0.1.0
spec:
  replicas: 1
  serviceName: ebbcache-metrics
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: ebbcache
      app.kubernetes.io/instance: "ebbcache"
      app.kubernetes.io/component: cache
  template:
    metadata:
      labels:
        app.kubernetes.io/component: cache
        app.kubernetes.io/instance: ebbcache
        app.kubernetes.io/name: ebbcache
        app.kubernetes.io/version: 0.1.0
      annotations:
        checksum/config: f669e2d119d7a80cb76e2db1a71f96ccfd894775c3bee3cb5daaea5a29cc9a85
    spec:
      serviceAccountName: default
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
        fsGroup: 65532
        runAsGroup: 65532
        runAsUser: 65532
      topologySpreadConstraints:
      - labelSelector:
          matchLabels:
            app.kubernetes.io/component: cache
            app.kubernetes.io/instance: ebbcache
            app.kubernetes.io/name: ebbcache
        maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
      - labelSelector:
          matchLabels:
            app.kubernetes.io/component: cache
            app.kubernetes.io/instance: ebbcache
            app.kubernetes.io/name: ebbcache
        maxSkew: 1
        topologyKey: topology.kubernetes.io/zone
        whenUnsatisfiable: ScheduleAnyway
      containers:
        - name: ebbcache
          image: "ebbcache:0.1.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          command: [ebbcache, /etc/ebbcache/ebbcache.conf]
          ports:
            - {name: redis, containerPort: 6379}
            - {name: metrics, containerPort: 9121}
          resources:
            limits:
              cpu: 1
              memory: 512Mi
          resizePolicy:
            - {resourceName: cpu, restartPolicy: NotRequired}
            - {resourceName: memory, restartPolicy: RestartContainer}
          livenessProbe:
            httpGet: {port: metrics, path: /livez}
            failureThreshold: 6
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {port: metrics, path: /readyz}
            failureThreshold: 3
            periodSeconds: 2
            timeoutSeconds: 3
          startupProbe:
            httpGet: {port: metrics, path: /livez}
            failureThreshold: 60
            periodSeconds: 1
            timeoutSeconds: 3
          volumeMounts:
            - {name: config, mountPath: /etc/ebbcache, readOnly: true}
            - {name: password, mountPath: /secrets/password, readOnly: true}
      volumes:
        - name: config
          configMap:
            name: ebbcache
        - name: password
          secret:
            secretName: "ebbcache-password"
            defaultMode: 288
            items:
              - {key: "password", path: password}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ebbcache-password
  labels:
    app.kubernetes.io/component: password
    app.kubernetes.io/instance: ebbcache
    app.kubernetes.io/name: ebbcache
    app.kubernetes.io/version: 0.1.0
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-2"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ebbcache-password
  labels:
    app.kubernetes.io/component: password
    app.kubernetes.io/instance: ebbcache
    app.kubernetes.io/name: ebbcache
    app.kubernetes.io/version: 0.1.0
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-2"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
rules:
  - apiGroups:
    - ""
    resources:
    - secrets
    verbs:
    - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ebbcache-password
  labels:
    app.kubernetes.io/component: password
    app.kubernetes.io/instance: ebbcache
    app.kubernetes.io/name: ebbcache
    app.kubernetes.io/version: 0.1.0
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ebbcache-password}
subjects:
  - {kind: ServiceAccount, name: ebbcache-password}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: ebbcache-password
  labels:
    app.kubernetes.io/component: password
    app.kubernetes.io/instance: ebbcache
    app.kubernetes.io/name: ebbcache
    app.kubernetes.io/version: 0.1.0
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "0"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  ttlSecondsAfterFinished: 60
  template:
    metadata:
      labels:
        app.kubernetes.io/component: password
        app.kubernetes.io/instance: ebbcache
        app.kubernetes.io/name: ebbcache
        app.kubernetes.io/version: 0.1.0
    spec:
      restartPolicy: OnFailure
      serviceAccountName: ebbcache-password
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
        fsGroup: 65532
        runAsGroup: 65532
        runAsUser: 65532
      containers:
        - name: password
          image: "ebbcache:0.1.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            limits: {cpu: 100m, memory: 32Mi}
          command: ["ebbcache","create-password","ebbcache-password","password"]

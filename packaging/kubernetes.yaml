# ttcc as a scheduler of a Kubernetes cluster. Put your own build of packaging/Containerfile in `image`.
apiVersion: v1
kind: Namespace
metadata:
  name: ttcc
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ttcc
  namespace: ttcc
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ttcc
rules:
  # `get` is for finding out whether a binding that seemed to fail was applied.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [nodes, persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/binding, pods/eviction]
    verbs: [create]
  # These two are for telling a pod why it waits.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ttcc
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: ttcc
subjects:
  - kind: ServiceAccount
    name: ttcc
    namespace: ttcc
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: ttcc
  namespace: ttcc
data:
  cluster.toml: |
    # Every namespace is an account with one share. To give one more:
    # [account.vision]
    # shares = 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ttcc
  namespace: ttcc
spec:
  # Two at once would give the same room to different pods.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: ttcc
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ttcc
    spec:
      serviceAccountName: ttcc
      priorityClassName: system-cluster-critical
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: ttccd
          image: registry.example.org/ttcc:0.1.0
          args:
            - --kubernetes
            - --config=/etc/ttcc/cluster.toml
            - --socket=/run/ttcc/ttccd.sock
            - --http=127.0.0.1:7718
          resources:
            requests:
              cpu: 200m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/ttcc}
            - {name: socket, mountPath: /run/ttcc}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: ttcc}}
        - {name: socket, emptyDir: {}}
        - {name: tmp, emptyDir: {}}

apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podstow-warm-pods
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, patch, delete]
  - apiGroups: [sandbox.opensandbox.io]
    resources: [batchsandboxes]
    verbs: [patch, delete]
  - apiGroups: [sandbox.opensandbox.io]
    resources: [batchsandboxes/status, pools/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podstow-warm-pods
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podstow-warm-pods}
subjects:
  - {kind: ServiceAccount, name: podstow-bridge, namespace: podstow}

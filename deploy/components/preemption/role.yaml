apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podstow-preemption
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podstow-preemption
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podstow-preemption}
subjects:
  - {kind: ServiceAccount, name: podstow-bridge, namespace: podstow}

apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podstow-schedule
rules:
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes, pods/status]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podstow-schedule
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podstow-schedule}
subjects:
  - {kind: ServiceAccount, name: podstow-bridge, namespace: podstow}

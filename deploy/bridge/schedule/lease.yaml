apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podstow-lease
  namespace: kube-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [podstow]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podstow-lease
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podstow-lease}
subjects:
  - {kind: ServiceAccount, name: podstow-bridge, namespace: podstow}

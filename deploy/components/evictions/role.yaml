apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podstow-evictions
rules:
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # To taint the nodes that a move empties, and hold Karpenter off them and their targets.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  # To set pod-deletion-cost. Moves work without this rule.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podstow-evictions
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podstow-evictions}
subjects:
  - {kind: ServiceAccount, name: podstow-bridge, namespace: podstow}

apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podstow-node-claims
rules:
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [get, list, watch, create, patch, delete]
  # To open a new node to other schedulers, and to keep Karpenter from removing a node of Podstow's.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  # Some clusters ask this of whoever makes a NodePool the blocking owner of a claim.
  - apiGroups: [karpenter.sh]
    resources: [nodepools/finalizers]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podstow-node-claims
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podstow-node-claims}
subjects:
  - {kind: ServiceAccount, name: podstow-bridge, namespace: podstow}

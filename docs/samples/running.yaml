# A small running cluster, for docs/repack.md. A real dump has many more fields.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-1
      labels:
        kubernetes.io/hostname: node-1
        kubernetes.io/arch: amd64
        node.kubernetes.io/instance-type: compute-8
        topology.kubernetes.io/zone: north-1
    status: {allocatable: {cpu: 7860m, memory: 15164Mi, pods: "110"}}
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-2
      labels:
        kubernetes.io/hostname: node-2
        kubernetes.io/arch: amd64
        node.kubernetes.io/instance-type: compute-8
        topology.kubernetes.io/zone: north-2
    status: {allocatable: {cpu: 7860m, memory: 15164Mi, pods: "110"}}
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-3
      labels:
        kubernetes.io/hostname: node-3
        kubernetes.io/arch: amd64
        node.kubernetes.io/instance-type: compute-8
        topology.kubernetes.io/zone: north-1
    status: {allocatable: {cpu: 7860m, memory: 15164Mi, pods: "110"}}
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-4
      labels:
        kubernetes.io/hostname: node-4
        kubernetes.io/arch: amd64
        node.kubernetes.io/instance-type: compute-8
        topology.kubernetes.io/zone: north-2
    status: {allocatable: {cpu: 7860m, memory: 15164Mi, pods: "110"}}
  - apiVersion: v1
    kind: Pod
    metadata: {name: db, namespace: shop}
    spec:
      nodeName: node-1
      nodeSelector: {kubernetes.io/hostname: node-1}
      containers: [{name: main, image: example/app, resources: {requests: {cpu: 6000m, memory: 10Gi}}}]
  - apiVersion: v1
    kind: Pod
    metadata:
      name: web-0
      namespace: shop
      ownerReferences: [{kind: ReplicaSet, name: web, controller: true}]
    spec:
      nodeName: node-2
      containers: [{name: main, image: example/app, resources: {requests: {cpu: 1500m, memory: 2Gi}}}]
  - apiVersion: v1
    kind: Pod
    metadata:
      name: web-1
      namespace: shop
      ownerReferences: [{kind: ReplicaSet, name: web, controller: true}]
    spec:
      nodeName: node-3
      containers: [{name: main, image: example/app, resources: {requests: {cpu: 1500m, memory: 2Gi}}}]
  - apiVersion: v1
    kind: Pod
    metadata:
      name: search
      namespace: shop
      ownerReferences: [{kind: ReplicaSet, name: search, controller: true}]
    spec:
      nodeName: node-4
      containers: [{name: main, image: example/app, resources: {requests: {cpu: 2000m, memory: 4Gi}}}]
  - apiVersion: v1
    kind: Pod
    metadata:
      name: logs-x7k2p
      namespace: shop
      ownerReferences: [{kind: DaemonSet, name: logs, controller: true}]
    spec:
      nodeName: node-4
      containers: [{name: main, image: example/app, resources: {requests: {cpu: 100m, memory: 128Mi}}}]

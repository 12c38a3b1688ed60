# A new service for the cluster in running.yaml, for docs/compare.md.
apiVersion: apps/v1
kind: Deployment
metadata: {name: api, namespace: shop}
spec:
  replicas: 4
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}}
    spec:
      containers: [{name: main, image: example/api, resources: {requests: {cpu: "5", memory: 6Gi}}}]

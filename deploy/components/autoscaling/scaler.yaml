apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: podstow-worker
  namespace: podstow
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: podstow-worker}
  minReplicaCount: 2
  maxReplicaCount: 8  # more than there are busy clusters would idle
  triggers:
    - type: prometheus
      metricType: Value  # multiplies the replicas by age over threshold
      metadata:
        serverAddress: http://prometheus-operated.monitoring:9090
        query: max(podstow_backlog_oldest_age_seconds{queue="decide"})
        threshold: "2"
        ignoreNullValues: "false"

apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: podstow-api
  namespace: podstow
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: podstow, app.kubernetes.io/component: api}
  podMetricsEndpoints:
    - port: http
      path: /metrics
      honorLabels: true  # a target's own `cluster` label must not displace Podstow's
      authorization:
        credentials: {name: podstow-metrics, key: token}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: podstow-bridge
  namespace: podstow
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: podstow, app.kubernetes.io/component: bridge}
  podMetricsEndpoints:
    - port: metrics
      path: /metrics

# Every API process reports the whole service, so its figures are combined with max. One cluster's bridges
# are one job. What follows `spec:` is a plain Prometheus rule file.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: podstow
  namespace: podstow
spec:
  groups:
    - name: podstow-service
      rules:
        - alert: PodstowDown
          expr: absent(podstow_workers)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No API process gives metrics.
            description: Check the API's pods, the database, and the token that Prometheus scrapes with.
        - alert: PodstowNoWorker
          expr: max by (queue) (podstow_workers) == 0
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: No worker serves the {{ $labels.queue }} queue.
            description: Requests are kept, but not finished. Run `podstow ping` where the workers run.
        - alert: PodstowDecisionsLate
          expr: max(podstow_backlog_oldest_age_seconds{queue="decide"}) > 60
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: Work has waited {{ $value | humanizeDuration }} to be decided.
            description: "`podstow status` shows which cluster is behind, and the workers' log shows why."
        - alert: PodstowPurchasesLate
          expr: max(podstow_backlog_oldest_age_seconds{queue="pack"}) > 300
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: A purchase or a search for moves has been due for {{ $value | humanizeDuration }}.
            description: Add workers to the pack queue, or look for one that makes no progress.
        - alert: PodstowRequestsFailing
          expr: max by (cluster) (increase(podstow_requests_finished_total{outcome="failed"}[15m])) > 0
          labels: {severity: warning}
          annotations:
            summary: Requests to {{ $labels.cluster }} have failed in the last 15 minutes.
            description: A failed request applied nothing. Its `error` says why.
        - alert: PodstowPodsWaiting
          expr: max by (cluster) (podstow_pending_pods) > 0
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.cluster }} has had pods without a node for 30 minutes."
            description: The Waiting tab of the web page gives the reasons.
        - alert: PodstowMovesFailing
          expr: max by (cluster) (increase(podstow_moves_finished_total{outcome="failed"}[1h])) > 2
          labels: {severity: warning}
          annotations:
            summary: Several moves in {{ $labels.cluster }} have failed in the last hour.
            description: "`podstow audit moves` lists them."
    - name: podstow-bridge
      rules:
        - alert: PodstowBridgeGone
          expr: max by (job) (max_over_time(podstow_bridge_in_step[1d])) unless max by (job) (podstow_bridge_in_step)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No bridge of {{ $labels.job }} gives metrics any more.
            description: No pod is bound without one. If you removed the bridges, this ends in a day.
        - alert: PodstowBridgeOutOfStep
          expr: max by (job) (podstow_bridge_in_step) == 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No bridge of {{ $labels.job }} keeps the ledger in step with Kubernetes.
            description: None holds the Lease, or the leader cannot reach the API server or the service.
        - alert: PodstowBridgeTwoLeaders
          expr: sum by (job) (podstow_bridge_leader) > 1
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: Several bridges of {{ $labels.job }} write to Kubernetes.
            description: Give them the same --lease, and the right to hold it.
        - alert: PodstowBridgeCallsFailing
          expr: sum by (job) (rate(podstow_bridge_kube_requests_total{code=~"0|401|403|5.."}[5m])) > 0.1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The API server refuses or fails the calls of {{ $labels.job }}.
            description: The bridge's log names the calls.

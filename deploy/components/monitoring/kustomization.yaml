# Scraping and alerts for the Prometheus Operator, and a dashboard for Grafana's sidecar.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - scrape.yaml
  - alerts.yaml
configMapGenerator:
  - name: podstow-dashboard
    namespace: podstow
    files: [podstow.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}

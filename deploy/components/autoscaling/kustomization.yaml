# Lets KEDA scale the workers. It needs a Prometheus that scrapes the API, as ../monitoring arranges.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - scaler.yaml
patches:
  # Otherwise each apply would undo the scaling.
  - target: {kind: Deployment, name: podstow-worker}
    patch: |
      - {op: remove, path: /spec/replicas}

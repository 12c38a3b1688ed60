# A bridge that binds the pods whose schedulerName is podstow.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - role.yaml
  - lease.yaml
patches:
  # With --lease, a bridge that lacks the right exits instead of running alone beside the other.
  - target: {kind: Deployment, name: podstow-bridge}
    patch: |
      - {op: replace, path: /spec/replicas, value: 2}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --lease=kube-system/podstow}

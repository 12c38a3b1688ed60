# The service and a scheduling bridge. docs/deploy.md has the Secrets to make, and the other variants.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace
  - service
  - bridge/schedule
images:
  - name: podstow
    newName: podstow  # the repository that you pushed your build to
    newTag: 0.2.0

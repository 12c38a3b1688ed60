# Lets a scheduling bridge move pods. It moves none until the Cluster says consolidation: Act.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - role.yaml

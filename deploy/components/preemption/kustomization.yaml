# Lets a scheduling bridge preempt pods. It preempts none until the Cluster's preemption is turned on.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - role.yaml

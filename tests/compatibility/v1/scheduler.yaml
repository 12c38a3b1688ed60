apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: default-scheduler
  - schedulerName: modern
    plugins:
      multiPoint:
        enabled: [{name: Generation, weight: 20}]
    pluginConfig:
      - {name: Generation, args: {oldest: 5}}

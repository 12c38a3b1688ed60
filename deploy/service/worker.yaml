apiVersion: apps/v1
kind: Deployment
metadata:
  name: podstow-worker
  namespace: podstow
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: podstow, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: podstow, app.kubernetes.io/component: worker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # Several may run at once. Unlike a Job, this runs again with each new image, and before its code.
        - name: migrate
          image: podstow
          args: [migrate]
          env: &servers
            - name: PODSTOW_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: podstow-servers, key: database-url}
            - name: PODSTOW_REDIS_URL
              valueFrom:
                secretKeyRef: {name: podstow-servers, key: redis-url}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext: &restricted
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: &scratch
            - {name: scratch, mountPath: /tmp}
      containers:
        - name: worker
          image: podstow
          args: [worker]
          env: *servers
          # Holds back a rollout whose pods cannot reach their servers. A restart would not mend an outage.
          readinessProbe:
            exec:
              command: [podstow, ping]
            periodSeconds: 30
            timeoutSeconds: 20
          resources:
            requests: {cpu: "1", memory: 1536Mi}
          securityContext: *restricted
          volumeMounts: *scratch
      volumes:
        - {name: scratch, emptyDir: {}}

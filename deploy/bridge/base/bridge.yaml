apiVersion: apps/v1
kind: Deployment
metadata:
  name: podstow-bridge
  namespace: podstow
spec:
  # An observer or a bridge of version 0.1 holds no Lease, so old pods must end before new ones start.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: podstow, app.kubernetes.io/component: bridge}
  template:
    metadata:
      labels: {app.kubernetes.io/name: podstow, app.kubernetes.io/component: bridge}
    spec:
      serviceAccountName: podstow-bridge
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: podstow, app.kubernetes.io/component: bridge}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: bridge
          image: podstow
          args: [kube, --cluster, default, --health-host, 0.0.0.0, --health-port, "8001"]
          ports:
            - {name: metrics, containerPort: 8001}
          # Reading a large cluster can keep the bridge from answering for a while.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 10
          env:
            - {name: PODSTOW_URL, value: "http://podstow-api:8000"}
            - name: PODSTOW_TOKEN
              valueFrom:
                secretKeyRef: {name: podstow-bridge, key: token}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: scratch, emptyDir: {}}

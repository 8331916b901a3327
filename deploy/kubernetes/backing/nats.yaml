apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: nats
spec:
  serviceName: nats
  selector:
    matchLabels: { app.kubernetes.io/name: nats }
  template:
    metadata:
      labels: { app.kubernetes.io/name: nats }
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: nats
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          image: nats:2.10-alpine
          args: [--config, /etc/nats/nats.conf]
          env:
            - name: NATS_PASSWORD
              valueFrom: { secretKeyRef: { name: nearkit, key: NATS_PASSWORD } }
            - { name: QUOTED_PASSWORD, value: '"$(NATS_PASSWORD)"' }
          resources:
            requests: { cpu: 500m, memory: 256Mi }
          readinessProbe:
            httpGet: { path: /healthz, port: 8222 }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: 8222 }
          volumeMounts:
            - { name: config, mountPath: /etc/nats }
      volumes:
        - { name: config, configMap: { name: nats } }
---
apiVersion: v1
kind: Service
metadata:
  name: nats
spec:
  selector: { app.kubernetes.io/name: nats }
  ports:
    - { name: nats, port: 4222 }

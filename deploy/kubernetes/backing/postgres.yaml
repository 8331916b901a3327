apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: postgres
spec:
  serviceName: postgres
  selector:
    matchLabels: { app.kubernetes.io/name: postgres }
  template:
    metadata:
      labels: { app.kubernetes.io/name: postgres }
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: postgres
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          image: postgres:17
          args: [-c, max_connections=200] # up to 16 for each node
          env:
            - { name: POSTGRES_USER, value: nearkit }
            - { name: PGDATA, value: /var/lib/postgresql/data/record }
            - name: POSTGRES_PASSWORD
              valueFrom: { secretKeyRef: { name: nearkit, key: POSTGRES_PASSWORD } }
          resources:
            requests: { cpu: "1", memory: 2Gi }
          readinessProbe:
            exec: { command: [pg_isready, --host=127.0.0.1, --username=nearkit] }
            periodSeconds: 2
          volumeMounts:
            - { name: record, mountPath: /var/lib/postgresql/data }
  volumeClaimTemplates:
    - metadata:
        name: record
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 50Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: postgres
spec:
  selector: { app.kubernetes.io/name: postgres }
  ports:
    - { name: postgres, port: 5432 }

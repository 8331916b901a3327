apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: shard
spec:
  serviceName: shard
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app.kubernetes.io/name: nearkit }
  template:
    metadata:
      labels: { app.kubernetes.io/name: nearkit }
    spec:
      enableServiceLinks: false # or the Service would set NEARKIT_PORT to its own address
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: { app.kubernetes.io/name: nearkit }
      containers:
        - name: nearkit
          image: nearkit
          ports:
            - { name: http, containerPort: 7878 }
          env:
            - name: NEARKIT_API_KEY
              valueFrom: { secretKeyRef: { name: nearkit, key: NEARKIT_API_KEY } }
            - name: PGPASSWORD
              valueFrom: { secretKeyRef: { name: nearkit, key: POSTGRES_PASSWORD } }
            - name: NATS_PASSWORD
              valueFrom: { secretKeyRef: { name: nearkit, key: NATS_PASSWORD } }
            - name: NEARKIT_DATABASE
              value: postgresql://nearkit@postgres/nearkit
            - name: NEARKIT_NATS
              value: nats://nearkit:$(NATS_PASSWORD)@nats:4222
            - name: NEARKIT_SHARD
              valueFrom: { fieldRef: { fieldPath: "metadata.labels['nearkit/shard']" } }
            - name: NEARKIT_SHARDS
              valueFrom: { fieldRef: { fieldPath: "metadata.labels['nearkit/shards']" } }
            - name: NEARKIT_THREADS
              valueFrom: { resourceFieldRef: { resource: requests.cpu } }
          resources:
            requests: { cpu: "2", memory: 4Gi }
          # A node is alive while it rebuilds, however long that takes, but gets no traffic.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          # Slow to fail, so that a restart of PostgreSQL or NATS does not empty the Service.
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 3
          lifecycle:
            preStop:
              exec: { command: [sleep, "5"] } # until the Service has let go of it
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: cache, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: tmp, emptyDir: {} }
  volumeClaimTemplates:
    - metadata:
        name: cache
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: shard
spec:
  clusterIP: None
  selector: { app.kubernetes.io/name: nearkit }
  ports:
    - { name: http, port: 7878, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: shard
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: nearkit }

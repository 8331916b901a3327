apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: only-nodes
spec:
  podSelector:
    matchExpressions:
      - { key: app.kubernetes.io/name, operator: In, values: [postgres, nats] }
  ingress:
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: nearkit }
      ports: [{ port: 5432 }, { port: 4222 }]

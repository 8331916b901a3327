# One PostgreSQL and one NATS, to start with. Leave this out to use managed or replicated ones.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [postgres.yaml, nats.yaml, network.yaml]
configMapGenerator:
  - name: nats
    files: [nats.conf]

# The replicas of one shard. An overlay per shard gives the labels that say which.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [replicas.yaml]

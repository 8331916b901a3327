apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../node]
nameSuffix: -1-of-2
labels:
  - includeSelectors: true
    pairs: { nearkit/shard: "1", nearkit/shards: "2" }

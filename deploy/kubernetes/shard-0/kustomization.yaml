apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../node]
nameSuffix: -0-of-2
labels:
  - includeSelectors: true
    pairs: { nearkit/shard: "0", nearkit/shards: "2" }

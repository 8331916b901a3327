# kubectl apply -k deploy/kubernetes, once secrets.env is written. See docs/cluster.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: nearkit
resources:
  - namespace.yaml
  - service.yaml
  - backing
  - shard-0
  - shard-1
images:
  - name: nearkit
    newName: nearkit # where you pushed the image of docker/Dockerfile
    newTag: 0.1.0
secretGenerator:
  - name: nearkit
    envs: [secrets.env] # NEARKIT_API_KEY, POSTGRES_PASSWORD and NATS_PASSWORD

# What clients use. Changing `nearkit/shards` here moves them to another set of nodes.
apiVersion: v1
kind: Service
metadata:
  name: nearkit
spec:
  selector:
    app.kubernetes.io/name: nearkit
    nearkit/shards: "2"
  ports:
    - { name: http, port: 7878, targetPort: http }

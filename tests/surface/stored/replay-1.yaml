apiVersion: bayplan/v1
kind: NodePool
metadata: {name: steady}
spec:
  capacity: {cpu: 4, memory: 8Gi, ephemeral-storage: 100Gi, nvidia.com/gpu: 1}
  kubelet: {}
---
apiVersion: bayplan/v1
kind: NodePool
metadata:
  name: spot
  annotations: {bayplan/arrival: 10m, bayplan/failure: 3h, bayplan/recovery: 4h}
spec:
  capacity: {cpu: 4, memory: 8Gi, ephemeral-storage: 100Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: leak
  annotations:
    bayplan/arrival: 1h
    bayplan/duration: 2h
    bayplan/usage.memory: 0s=1Gi, 1h=12Gi
    bayplan/usage.ephemeral-storage: 1Gi
    bayplan/usage.volume.scratch: 0s=0, 1h=1Gi
    bayplan/usage.inodes: "100"
    bayplan/usage.pids: "10"
spec:
  volumes: [{name: scratch, emptyDir: {}}]
  containers: [{name: main, image: example.com/leak, resources: {requests: {memory: 1Gi}}}]

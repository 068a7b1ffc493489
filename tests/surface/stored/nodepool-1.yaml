apiVersion: bayplan/v1
kind: NodePool
metadata: {name: gpu}
spec:
  count: 2
  zones: [a, b]
  labels: {tier: training}
  taints: [{key: dedicated, value: training, effect: NoSchedule}]
  capacity: {cpu: 16, memory: 32Gi, ephemeral-storage: 100Gi, nvidia.com/gpu: 4}
  kubelet:
    maxPods: 64
    kubeReserved: {cpu: 1, memory: 2Gi, ephemeral-storage: 1Gi}
    systemReserved: {cpu: 500m, memory: 1Gi, ephemeral-storage: 1Gi}
    evictionHard: {memory.available: 500Mi, nodefs.available: 10%}
  machine:
    unhealthyDevices: {nvidia.com/gpu: 1}
    imageDisk: 200Gi
    images: {"example.com/train:1": 2Gi}
    inodes: 1000000
    pids: 32768
    runtimeHandlers: [runc]
  devices:
    - driver: nic.example.com
      count: 2
      attributes: {model: {string: fast}}
      capacity: {memory: {value: 1Gi}}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: nic}
spec:
  selectors: [{cel: {expression: 'device.attributes["nic.example.com"].model == "fast"'}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: nics}
spec:
  devices:
    requests: [{name: nics, exactly: {deviceClassName: nic, count: 2}}]
---
apiVersion: v1
kind: Pod
metadata: {name: train}
spec:
  nodeSelector: {tier: training, topology.kubernetes.io/zone: b}
  tolerations: [{key: dedicated, value: training}]
  resourceClaims: [{name: nics, resourceClaimName: nics}]
  containers: [{name: main, image: "example.com/train:1"}]

apiVersion: v1
kind: Node
metadata: {name: a, uid: a, labels: {kubernetes.io/hostname: a, topology.kubernetes.io/zone: a, agentpool: p}}
status:
  allocatable: {cpu: "4", memory: 16Gi, pods: "8"}
  images: [{names: ["i:latest"], sizeBytes: 500000000}]
  nodeInfo: {kubeletVersion: v1.34.3}
---
apiVersion: v1
kind: Node
metadata: {name: b, uid: b, labels: {kubernetes.io/hostname: b, topology.kubernetes.io/zone: b, agentpool: p}}
spec: {taints: [{key: k, value: v, effect: PreferNoSchedule}]}
status: {capacity: {cpu: "4", memory: 16Gi, pods: "8"}, conditions: [{type: Ready, status: "True"}]}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: web, namespace: default, uid: rs, generation: 1}
spec:
  replicas: 1
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: c, image: i, resources: {requests: {cpu: "2"}}}]}
status: {observedGeneration: 1, replicas: 1}
---
apiVersion: v1
kind: Pod
metadata:
  name: web-1
  namespace: default
  uid: web-1
  labels: {app: web}
  creationTimestamp: "2026-01-01T00:00:00Z"
  annotations: {controller.kubernetes.io/pod-deletion-cost: "5"}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: rs, controller: true}]
spec:
  nodeName: a
  priority: 0
  terminationGracePeriodSeconds: 30
  tolerations: [{key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 300}]
  containers: [{name: c, image: i, resources: {requests: {cpu: "2"}}}]
status:
  phase: Running
  startTime: "2026-01-01T00:00:00Z"
  conditions: [{type: Ready, status: "True"}]
  containerStatuses: [{name: c, allocatedResources: {cpu: "2"}, resources: {requests: {cpu: "2"}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: urgent, namespace: default, uid: urgent, labels: {app: urgent}}
spec:
  priority: 10
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
  resourceClaims: [{name: gpu, resourceClaimName: gpu}]
  containers: [{name: c, image: i, ports: [{hostPort: 80}], resources: {requests: {cpu: "3", memory: 1Gi}}}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web, namespace: default, uid: pdb}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: web}}}
status: {disruptionsAllowed: 1, currentHealthy: 1, desiredHealthy: 0, expectedPods: 1}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data, namespace: default, uid: pvc, annotations: {pv.kubernetes.io/bind-completed: "yes"}}
spec: {volumeName: disk, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
status: {phase: Bound}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk, uid: pv}
spec:
  capacity: {storage: 1Gi}
  claimRef: {namespace: default, name: data}
  csi: {driver: disk.example.com, volumeHandle: one}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [a]}]}]}}
---
apiVersion: storage.k8s.io/v1
kind: CSINode
metadata: {name: a, uid: csi}
spec: {drivers: [{name: disk.example.com, allocatable: {count: 2}}]}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu, uid: class}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: a, uid: slice}
spec:
  driver: gpu.example.com
  nodeName: a
  pool: {name: a, generation: 1, resourceSliceCount: 1}
  devices: [{name: one, attributes: {numa: {int: 0}}, capacity: {memory: {value: 80Gi}}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: gpu, namespace: default, uid: claim}
spec:
  devices:
    requests: [{name: gpu, exactly: {deviceClassName: gpu, allocationMode: ExactCount, count: 1}}]
    constraints: [{matchAttribute: gpu.example.com/numa}]

apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: general}
spec:
  weight: 10
  limits: {cpu: 200, memory: 1Ti}
  template:
    metadata: {labels: {team: a}}
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      taints: [{key: a, value: b, effect: PreferNoSchedule}]
      startupTaints: [{key: cni, effect: NoExecute}]
      requirements:
      - {key: kubernetes.io/arch, operator: In, values: [amd64], minValues: 1}
      - {key: example.com/tier, operator: Gte, values: ["1"]}
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
      - {key: topology.kubernetes.io/zone, operator: In, values: [a, b]}
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: default}
spec:
  amiSelectorTerms: [{alias: al2023@latest}]
  blockDeviceMappings: [{deviceName: /dev/xvda, ebs: {volumeSize: 100Gi}}]
  kubelet: {maxPods: 50, podsPerCore: 10, systemReserved: {cpu: 100m}, evictionHard: {memory.available: 5%}}
status: {subnets: [{zone: a, zoneID: a1}, {zone: b, zoneID: b1}]}
---
apiVersion: karpenter.sh/v1
kind: NodeClaim
metadata: {name: c, uid: c, labels: {karpenter.sh/nodepool: general, topology.kubernetes.io/zone: a}}
status: {capacity: {cpu: 2, memory: 8Gi, pods: 20}, allocatable: {cpu: 1900m, memory: 7Gi, pods: 20}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 3
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      topologySpreadConstraints:
      - {maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}}}
      containers: [{name: c, image: i, resources: {requests: {cpu: 1500m, memory: 5Gi}}}]

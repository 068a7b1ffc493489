apiVersion: bayplan/v1
kind: NodePool
metadata: {name: p}
spec: {count: 2, zones: [a], price: 1.5, capacity: {cpu: 8, memory: 16Gi, nvidia.com/gpu: 2}}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: g}
spec: {minMember: 2, minResources: {cpu: 2}, scheduleTimeoutSeconds: 30}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: ElasticQuota
metadata: {name: q}
spec: {min: {cpu: 4, nvidia.com/gpu: 2}, max: {cpu: 12, nvidia.com/gpu: 4}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  parallelism: 2
  completions: 2
  completionMode: Indexed
  backoffLimit: 1
  activeDeadlineSeconds: 7200
  podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]}
  template:
    metadata: {labels: {scheduling.x-k8s.io/pod-group: g}, annotations: {bayplan/duration: 1h, bayplan/arrival: 5m}}
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 5
      containers: [{name: c, image: i, resources: {limits: {cpu: 1, nvidia.com/gpu: 1}}}]
---
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: ray}
spec:
  headGroupSpec: {template: {spec: {containers: [{name: h, image: i}]}}}
  workerGroupSpecs: [{groupName: w, replicas: 1, numOfHosts: 1, template: {spec: {containers: [{name: c, image: i}]}}}]
---
apiVersion: bayplan/v1
kind: WorkloadKind
metadata: {name: farm}
spec:
  apiVersion: example.com/v1
  kind: Farm
  labels: {example.com/farm: $.metadata.name}
  podSets: [{each: .spec.groups, name: .name, nameLabel: example.com/group, template: .template, replicas: [.count, 1]}]
---
apiVersion: example.com/v1
kind: Farm
metadata: {name: films}
spec: {groups: [{name: a, count: 1, template: {spec: {containers: [{name: c, image: i}]}}}]}

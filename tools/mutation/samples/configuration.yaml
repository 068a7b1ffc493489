apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
parallelism: 4
percentageOfNodesToScore: 50
podInitialBackoffSeconds: 1
podMaxBackoffSeconds: 10
leaderElection: {leaderElect: true, leaseDuration: 15s, renewDeadline: 10s, retryPeriod: 2s}
clientConnection: {qps: 50.5, burst: 100}
extenders:
- {urlPrefix: "http://127.0.0.1:1", filterVerb: filter, prioritizeVerb: rank, weight: 1, httpTimeout: 5s, managedResources: [{name: example.com/gpu, ignoredByScheduler: true}]}
profiles:
- schedulerName: default-scheduler
  plugins:
    multiPoint: {enabled: [{name: ResourceStrategy, weight: 5}, {name: Coscheduling}]}
    queueSort: {enabled: [{name: Coscheduling}], disabled: [{name: "*"}]}
    score: {enabled: [{name: ImageLocality, weight: 2}], disabled: [{name: TaintToleration}]}
  pluginConfig:
  - {name: Coscheduling, args: {permitWaitingTimeSeconds: 10, podGroupBackoffSeconds: 1}}
  - {name: DefaultPreemption, args: {minCandidateNodesPercentage: 10, minCandidateNodesAbsolute: 1}}
  - {name: InterPodAffinity, args: {hardPodAffinityWeight: 2}}
  - {name: VolumeBinding, args: {bindTimeoutSeconds: 60}}
  - {name: NodeResourcesBalancedAllocation, args: {resources: [{name: cpu, weight: 1}]}}
  - {name: ResourceStrategy, args: {resources: [{name: cpu, type: MostAllocated, weight: 8}], scarce: [nvidia.com/gpu]}}
  - name: NodeResourcesFit
    args:
      ignoredResourceGroups: [example.com]
      scoringStrategy:
        type: RequestedToCapacityRatio
        resources: [{name: cpu, weight: 3}]
        requestedToCapacityRatio: {shape: [{utilization: 0, score: 0}, {utilization: 100, score: 10}]}
  - name: PodTopologySpread
    args: {defaultingType: List, defaultConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway}]}
  - name: NodeAffinity
    args:
      addedAffinity:
        preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 5, preference: {matchExpressions: [{key: size, operator: Gt, values: ["1"]}]}}

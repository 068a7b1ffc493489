# The custom workloads that bayplan knows, in the form in which a user adds one (docs/workloads.md).
# They are one List, as YAML anchors do not reach from one document to the next.
apiVersion: v1
kind: List
items:
- apiVersion: bayplan/v1
  kind: WorkloadKind
  metadata: {name: rollout}
  spec:
    apiVersion: argoproj.io/v1alpha1
    kind: Rollout
    revisionLabel: rollouts-pod-template-hash
    strategies:
    - {type: BlueGreen, when: .spec.strategy.blueGreen}
    # With a traffic router, the stable pods stay until the canary has all the traffic.
    - {type: BlueGreen, when: .spec.strategy.canary.trafficRouting}
    - type: RollingUpdate
      maxSurge: [.spec.strategy.canary.maxSurge, 25%]
      maxUnavailable: [.spec.strategy.canary.maxUnavailable, 25%]
    podSets:
    - {template: .spec.template, replicas: [.spec.replicas, 1]}

- apiVersion: bayplan/v1
  kind: WorkloadKind
  metadata: {name: jobset}
  spec:
    <<: &jobSet
      suspend: .spec.suspend
      labels: {jobset.sigs.k8s.io/jobset-name: $.metadata.name}
      unmodelled:
      - .metadata.annotations.alpha\.jobset\.sigs\.k8s\.io/exclusive-topology
      - .spec.volumeClaimPolicies
      podSets:
      - each: .spec.replicatedJobs
        name: .name
        nameLabel: jobset.sigs.k8s.io/replicatedjob-name
        template: .template.spec.template
        replicas: [.replicas, 1]
        podsPerReplica: [.template.spec.parallelism, 1]
        maxPodsPerReplica: .template.spec.completions
        unmodelled: ['.template.metadata.annotations.alpha\.jobset\.sigs\.k8s\.io/exclusive-topology']
    apiVersion: jobset.x-k8s.io/v1alpha2
    kind: JobSet

# Its runtime's JobSet is filled in before it is read.
- apiVersion: bayplan/v1
  kind: WorkloadKind
  metadata: {name: trainjob}
  spec: {<<: *jobSet, apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob}

- apiVersion: bayplan/v1
  kind: WorkloadKind
  metadata: {name: lws}
  spec:
    apiVersion: leaderworkerset.x-k8s.io/v1
    kind: LeaderWorkerSet
    under: .spec.leaderWorkerTemplate
    labels: {leaderworkerset.sigs.k8s.io/name: $.metadata.name}
    unmodelled:
    - $.metadata.annotations.leaderworkerset\.sigs\.k8s\.io/exclusive-topology
    - $.metadata.annotations.leaderworkerset\.sigs\.k8s\.io/subgroup-exclusive-topology
    - .subGroupPolicy.subGroupPlacement
    - .volumeClaimTemplates
    strategies:
    - type: RollingUpdate
      maxSurge: [$.spec.rolloutStrategy.rollingUpdateConfiguration.maxSurge, 0]
      maxUnavailable: [$.spec.rolloutStrategy.rollingUpdateConfiguration.maxUnavailable, 1]
    podSets:
    - name: leader
      labels: {leaderworkerset.sigs.k8s.io/worker-index: "0"}
      template: [.leaderTemplate, .workerTemplate]
      replicas: [$.spec.replicas, 1]
    - name: worker
      template: .workerTemplate
      replicas: [$.spec.replicas, 1]
      podsPerReplica: [.size, 1]
      podsPerReplicaLess: 1

- apiVersion: bayplan/v1
  kind: WorkloadKind
  metadata: {name: raycluster}
  spec:
    apiVersion: ray.io/v1
    kind: RayCluster
    under: .spec
    suspend: .suspend
    labels: {ray.io/cluster: $.metadata.name}
    podSets:
    - &rayHead
      name: head
      labels: {ray.io/node-type: head}
      template: .headGroupSpec.template
      unless: [$.spec.clusterSelector]  # Such a RayJob runs on a cluster that is there already.
      sidecar:
        when: .enableInTreeAutoscaling
        name: autoscaler
        resources: [.autoscalerOptions.resources, {limits: {cpu: 500m, memory: 512Mi}}]
    - &rayWorkers
      each: .workerGroupSpecs
      name: .groupName
      nameLabel: ray.io/group
      labels: {ray.io/node-type: worker}
      template: .template
      unless: [.suspend, $.spec.clusterSelector]
      replicas: [.replicas, 0]
      minReplicas: .minReplicas
      maxReplicas: .maxReplicas
      podsPerReplica: [.numOfHosts, 1]

- apiVersion: bayplan/v1
  kind: WorkloadKind
  metadata: {name: rayjob}
  spec:
    apiVersion: ray.io/v1
    kind: RayJob
    under: .spec.rayClusterSpec
    suspend: $.spec.suspend
    finished: [$.status.jobDeploymentStatus=Complete, $.status.jobDeploymentStatus=Failed]
    podSets:
    - <<: *rayHead
      labels: {ray.io/node-type: head, ray.io/cluster: $.status.rayClusterName}
    - <<: *rayWorkers
      labels: {ray.io/node-type: worker, ray.io/cluster: $.status.rayClusterName}
    - name: submitter
      unless: [$.spec.submissionMode=HTTPMode, $.spec.submissionMode=InteractiveMode]
      template:
      - $.spec.submitterPodTemplate
      - spec:
          containers:
          - name: ray-job-submitter
            resources: {requests: {cpu: 500m, memory: 200Mi}, limits: {cpu: 1, memory: 1Gi}}

- apiVersion: bayplan/v1
  kind: WorkloadKind
  metadata: {name: rayservice}
  spec:
    apiVersion: ray.io/v1
    kind: RayService
    under: .spec.rayClusterConfig
    labels: {ray.io/cluster: $.status.activeServiceStatus.rayClusterName}
    strategies: [{type: Recreate, when: $.spec.upgradeStrategy.type=None}, {type: BlueGreen}]
    podSets: [*rayHead, *rayWorkers]

- apiVersion: bayplan/v1
  kind: WorkloadKind
  metadata: {name: pytorchjob}
  spec:
    <<: &kubeflow
      apiVersion: kubeflow.org/v1
      suspend: .spec.runPolicy.suspend
      labels: {training.kubeflow.org/job-name: $.metadata.name}
    kind: PyTorchJob
    podSets:
    - <<: &replicaSpecs
        nameLabel: training.kubeflow.org/replica-type
        template: .template
        replicas: [.replicas, 1]
      each: .spec.pytorchReplicaSpecs
- apiVersion: bayplan/v1
  kind: WorkloadKind
  metadata: {name: tfjob}
  spec: {<<: *kubeflow, kind: TFJob, podSets: [{<<: *replicaSpecs, each: .spec.tfReplicaSpecs}]}
- apiVersion: bayplan/v1
  kind: WorkloadKind
  metadata: {name: xgboostjob}
  spec: {<<: *kubeflow, kind: XGBoostJob, podSets: [{<<: *replicaSpecs, each: .spec.xgbReplicaSpecs}]}
- apiVersion: bayplan/v1
  kind: WorkloadKind
  metadata: {name: paddlejob}
  spec: {<<: *kubeflow, kind: PaddleJob, podSets: [{<<: *replicaSpecs, each: .spec.paddleReplicaSpecs}]}
- apiVersion: bayplan/v1
  kind: WorkloadKind
  metadata: {name: jaxjob}
  spec: {<<: *kubeflow, kind: JAXJob, podSets: [{<<: *replicaSpecs, each: .spec.jaxReplicaSpecs}]}
- apiVersion: bayplan/v1
  kind: WorkloadKind
  metadata: {name: mpijob}
  spec: {<<: *kubeflow, kind: MPIJob, podSets: [{<<: *replicaSpecs, each: .spec.mpiReplicaSpecs}]}
- apiVersion: bayplan/v1
  kind: WorkloadKind
  metadata: {name: mpijob}
  spec:
    <<: *kubeflow
    apiVersion: kubeflow.org/v2beta1
    kind: MPIJob
    podSets:
    - {<<: *replicaSpecs, each: .spec.mpiReplicaSpecs, nameLabel: training.kubeflow.org/job-role}

- apiVersion: bayplan/v1
  kind: WorkloadKind
  metadata: {name: vcjob}
  spec:
    apiVersion: batch.volcano.sh/v1alpha1
    kind: Job
    labels: {volcano.sh/job-name: $.metadata.name}
    finished:
    - .status.state.phase=Completed
    - .status.state.phase=Failed
    - .status.state.phase=Aborted
    - .status.state.phase=Terminated
    unmodelled: [.spec.volumes, .spec.networkTopology]
    podSets:
    - each: .spec.tasks
      name: .name
      nameLabel: volcano.sh/task-spec
      template: .template
      replicas: [.replicas, 0]
      defaults:
        schedulerName: [$.spec.schedulerName, volcano]
        priorityClassName: $.spec.priorityClassName

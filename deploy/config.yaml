apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
percentageOfNodesToScore: 100
leaderElection:
  resourceNamespace: bayplan
  resourceName: bayplan
profiles:
  - schedulerName: bayplan

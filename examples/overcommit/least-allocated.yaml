apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
percentageOfNodesToScore: 100
profiles:
  - plugins:
      score: # This score alone: the default spreading of replicas would hide its effect.
        disabled: [{name: "*"}]
        enabled: [{name: NodeResourcesFit}]
    pluginConfig:
      - name: NodeResourcesFit
        args:
          scoringStrategy: {type: LeastAllocated}

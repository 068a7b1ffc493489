# A small shop. All of it fits but the reindex Job.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 9
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: DoNotSchedule
          labelSelector: {matchLabels: {app: web}}
      containers:
        - name: web
          image: example.com/shop/web:2.4
          resources: {requests: {cpu: 750m, memory: 1Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: checkout}
spec:
  replicas: 4
  selector: {matchLabels: {app: checkout}}
  template:
    metadata: {labels: {app: checkout}}
    spec:
      containers:
        - name: checkout
          image: example.com/shop/checkout:1.9
          resources: {requests: {cpu: 1, memory: 3Gi}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 2
  serviceName: db
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      nodeSelector: {tier: database}
      tolerations: [{key: dedicated, value: database, effect: NoSchedule}]
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: topology.kubernetes.io/zone
              labelSelector: {matchLabels: {app: db}}
      containers:
        - name: db
          image: example.com/shop/db:17
          resources: {requests: {cpu: 4, memory: 40Gi}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: logs}
spec:
  selector: {matchLabels: {app: logs}}
  template:
    metadata: {labels: {app: logs}}
    spec:
      priorityClassName: system-node-critical
      tolerations: [{operator: Exists}]
      containers:
        - name: logs
          image: example.com/shop/logs:3.1
          resources: {requests: {cpu: 100m, memory: 256Mi}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: reindex}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: reindex
          image: example.com/shop/reindex:2.4
          resources: {requests: {cpu: 2, memory: 20Gi}}

apiVersion: bayplan/v1
kind: NodePool
metadata:
  name: general
spec:
  count: 20
  capacity: {cpu: 16, memory: 32Gi}
  kubelet:
    kubeReserved: {cpu: 1, memory: 2Gi}
    systemReserved: {cpu: 500m, memory: 1Gi}
    evictionHard: {memory.available: 500Mi}
---
# It uses what it asks for.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 60
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: web
          image: web
          resources:
            requests: {cpu: 500m, memory: 1Gi}
---
# It asks for 2Gi, and holds 2.5Gi once it is warm.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cache
spec:
  replicas: 50
  selector:
    matchLabels: {app: cache}
  template:
    metadata:
      labels: {app: cache}
      annotations:
        bayplan/usage.memory: 0s=512Mi, 3h=2.5Gi
    spec:
      containers:
        - name: cache
          image: cache
          resources:
            requests: {cpu: 500m, memory: 2Gi}
---
# From the eighth hour, three waves of reports. Each asks for 2Gi and peaks at 3Gi.
apiVersion: batch/v1
kind: Job
metadata:
  name: reports
spec:
  parallelism: 30
  completions: 90
  backoffLimit: 1000
  template:
    metadata:
      annotations:
        bayplan/arrival: 8h
        bayplan/duration: 2h
        bayplan/usage.memory: 0s=1Gi, 90m=3Gi, 2h=2Gi
    spec:
      restartPolicy: Never
      containers:
        - name: report
          image: report
          resources:
            requests: {cpu: 1, memory: 2Gi}

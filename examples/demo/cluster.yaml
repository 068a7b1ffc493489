# Eight nodes in short form. Node objects, as `kubectl get nodes -o yaml` prints them, work too.
apiVersion: bayplan/v1
kind: NodePool
metadata: {name: general}
spec:
  count: 6
  zones: [west-a, west-b, west-c]
  capacity: {cpu: 4, memory: 16Gi}
---
apiVersion: bayplan/v1
kind: NodePool
metadata: {name: highmem}
spec:
  count: 2
  zones: [west-a, west-b]
  labels: {tier: database}
  taints: [{key: dedicated, value: database, effect: NoSchedule}]
  capacity: {cpu: 8, memory: 64Gi}

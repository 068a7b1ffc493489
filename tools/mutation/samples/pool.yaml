apiVersion: bayplan/v1
kind: NodePool
metadata: {name: p}
spec: {count: 2, labels: {rack: a}, capacity: {cpu: 8, memory: 16Gi, nvidia.com/gpu: 2}}

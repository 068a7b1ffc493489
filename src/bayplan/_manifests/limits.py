"""How much a short manifest may ask for. Kubernetes supports 5,000 nodes and 150,000 pods."""

MAX_POOL_NODES = 100_000  # over all pools
MAX_MADE_PODS = 1_000_000  # over all workloads

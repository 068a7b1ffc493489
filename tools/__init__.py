"""Development tools: a real control plane on loopback, and parity with kube-scheduler."""

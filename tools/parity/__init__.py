"""Records what the real kube-scheduler decides, and holds bayplan to it. See docs/parity.md."""

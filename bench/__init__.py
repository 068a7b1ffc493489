"""bayplan against the real kube-scheduler, and against itself at scale. See README.md."""

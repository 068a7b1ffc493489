"""What kube-controller-manager would make: pods, claims and the status of budgets."""

from .reconcile import daemon_node, is_ready  # moved

home_of = daemon_node
__all__ = ["home_of", "is_ready"]

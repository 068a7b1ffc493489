"""What kube-controller-manager would make: pods, claims and the status of budgets."""

"""What kube-controller-manager and the kubelets would do, one module a controller.

Each is a `Controller` of the World: it watches kinds, reconciles, and may set timers.
"""

"""The two plugins that weigh a pod's requests against a node's allocatable resources."""

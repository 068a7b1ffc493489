"""Simulated nodes on a real API server, each run by the kubelet model."""

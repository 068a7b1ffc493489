"""A Kubernetes API client, with informers and an event recorder. It does no scheduling."""

"""The real world: an API server feeds events in, and carries effects out.

`kubeconfig`, `client`, `listing` and `informer` know nothing of scheduling, and serve any command
that talks to a cluster. `daemon` puts the rest together as `bayplan run`: `mirror`
feeds the scheduler, `loop` drives it, and `world` hands its effects to `binder`, `status`,
`eviction` and `events`.
"""

"""bayplan on a real API server.

A pod's way through `bayplan run`:

1. `client/informer.py` decodes the watch event and posts it to the scheduler's inbox.
2. `loop.py` drains the inbox and runs a scheduling cycle.
3. `world/binder.py` sends the bind, or `world/status.py` writes why there is none.

`daemon.py` starts and stops these, with `leader_election.py` and `serving/` beside them. `nodes/`
is `bayplan nodes`, and `read_cluster.py` lists a cluster once for the offline commands.
"""

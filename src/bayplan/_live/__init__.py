"""The scheduler (`bayplan run`) and simulated nodes (`bayplan nodes`) on a real API server.

A pod's way through `bayplan run`:

1. `informers.py` posts it to the scheduler's inbox.
2. `loop.py` drains the inbox and runs a scheduling cycle.
3. `binder.py` sends the bind, or `status.py` writes why there is none.

`daemon.py` starts and stops these, with `leader_election.py` and `server.py` beside them.
"""

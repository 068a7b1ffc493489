"""Gangs: pods that get their nodes in one decision, made on trials.

`request` says what a gang needs, `domains` where to look, and `placement` tries it there.
`victims` and `preemption` make room. `cycle` ties them to the queue.
"""

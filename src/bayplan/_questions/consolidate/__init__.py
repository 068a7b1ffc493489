"""Which nodes can go, or which pods must move so that another fits?

`scope` says what may change. `columns` turns that into numbers for `search`. `draining` and
`steering` make a proposal with the real scheduler, in trials, and `playing` carries it out on a
fork of the World. Whatever goes wrong there holds a node, and `freeing` asks for another proposal.
"""

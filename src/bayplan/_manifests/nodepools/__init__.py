"""The NodePool format, and the nodes that a pool stands for."""

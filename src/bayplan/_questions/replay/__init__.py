"""`replay`: a timed World with kubelets, and a record of all that happens in it."""

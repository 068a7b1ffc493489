"""What the API server would add to a new pod, and what it would refuse."""

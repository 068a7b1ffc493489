"""What the API server would add to a new pod, and what it would refuse."""

from bayplan._objects import REQUIRED as REQUIRED  # moved

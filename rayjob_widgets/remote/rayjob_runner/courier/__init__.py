"""Carries a run's files between nodes: outputs to the runner's node, and everything to the head.

It is a process beside the runner, with a connection to Ray. So it needs no port, token or right of
its own, and it goes on when a stop has killed the runner. ``handle`` is the runner's side of it.
"""

# What the runner may ask for, each in a line of JSON. Closing the line ends the courier.
GATHER, DELIVER = "gather", "deliver"
# In the run's private folder: the names of the other nodes that may have outputs, one to a line.
OTHER_NODES = "other-nodes"

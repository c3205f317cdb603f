"""The one channel into a running attempt, and the running of tasks through it.

An `agent` runs inside the attempt on each node, and a `coordinator` introduces the agents to each other. Whoever knows
the job's secret can then open a `channel` to an agent and ask for `tasks`: `task_client` is the caller's end of that
conversation, and `task_server` the agent's.

Running jobs go on through an upgrade, so a caller may be newer than the agent: the messages must keep their shape.
"""

"""The one channel into a running attempt, and what goes through it. docs/internals/architecture.md has the picture.

A `channel` is encrypted, and runs over a link. From outside a job that is a `relayed_link`, which a `relay` carries
through Redis, and `calls` opens it. Between a job's own processes it is a `socket_link`.

On a channel go tasks (`task_client`, `task_server`), TCP connections (`tunnel`) and files (`file_client`,
`file_server`). The nodes of a Slurm job run tasks for each other as `peers`, whom a `coordinator` introduces.

Running jobs go on through an upgrade, so one end may be newer than the other: the messages must keep their shape.
"""

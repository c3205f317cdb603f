"""Makes a container a part of the job that starts it.

The library starts `shim` in place of a container engine's client. That fills in the job's cards (`docker`,
`apptainer`), and then becomes the client. Docker and Podman run a container outside the job's process tree, so for them
it first forks a `keeper`, which stands for the container in that tree. Only the shim imports this package.
"""

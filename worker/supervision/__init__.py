"""The supervisor, which owns one job's processes, log, time limit and exit status.

This package imports only itself and the standard library, all of it at the start, and never talks to Redis. A
supervisor is started ahead of need, and gets its order and open files through standard input. It forks once: the child
does the work, and the parent takes over if the child is killed.
"""

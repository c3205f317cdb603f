"""Watches jobs through a small C library, which they get by LD_PRELOAD. docs/reference/watching.md says what users see.

`library/` has its source, which `build` compiles. `watcher` gives each attempt a folder with the library and its table,
`cache` holds the snapshots that the library serves, and `findings` reads what it has noted.
"""

"""Judges jobs by the files that they use. All of it is pure: it reads no disk, and no Redis.

1. `tracer` turns the library's `records` of an attempt into a `Trace`: how it used each path, and when.
2. `history` holds the traces of a batch, and `conflicts` finds the jobs that saw a file otherwise than under bash,
   by the `rules`.
3. `reruns` works out which other jobs must run again with those, and `turns` in what order.
4. `undoing` plans what is set aside first.

`premises` checks the plan itself: that no job has changed what its script saw of files at submit.
"""

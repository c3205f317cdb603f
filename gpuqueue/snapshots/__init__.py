"""Copies of a git checkout's code, which jobs run in place of the live files.

`contents` chooses and reads the files, and `folders` stores and deletes them. `commands` rewrites a job to use one,
with the help of `python_hook`, which runs inside the job. `plans` does all of that for one submit.
"""

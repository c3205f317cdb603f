"""The rules by which jobs' uses of a file conflict, and their exceptions. docs/reference/watching.md lists them."""

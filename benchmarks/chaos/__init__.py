"""Random faults on a busy cluster, judged by the jobs' own records. docs/faults.md has the method and the result."""

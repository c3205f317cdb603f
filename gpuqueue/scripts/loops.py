"""Finds endless loops. Bash counts the rounds itself, and reports only at a few of them."""

import re

from gpuqueue.scripts.jobs import MOST_JOBS
from gpuqueue.scripts.shell import Request, ask
from gpuqueue.scripts.sites import Site
from gpuqueue.scripts.syntax import Block, Compound, Word, names_in

CHECKED_ROUND = 50
MOST_ROUNDS = 5_000  # of a while loop that does not read lines
MOST_UNCONDITIONAL_ROUNDS = 500  # of a `while true` that shows no way out
TRIAL_ROUND = 500
CHANGING = re.compile(rb"^declare -\S+ (?:BASH\w*|S?RANDOM|SECONDS|EPOCH\w+|LINENO|PIPESTATUS|_|__gq\w*)=.*\n", re.M)
CURE = "Give it a list to go through, as in: for seed in {1..100}"


def round_guard(node: Compound, site: Site, runs_through: bool) -> tuple[str, str]:
    """Code to run before a loop that has no list, and at the start of each round."""
    count, head = f"__gq_round_{site.number}", node.parts[1]
    names = names_in(head.statements) if isinstance(head, Block) else set()
    if names & {"read", "getopts"}:
        return "", ""
    checks = {f"1|{CHECKED_ROUND}|{CHECKED_ROUND + 1}": ask("round", site.number, f'"${count}"', '"$#"')}
    if isinstance(head, Word) and runs_through and (header := re.fullmatch(r"[^;]*(;[^;]*;.*\w.*)", head.text)):
        # Counting on without the body shows quickly whether the end is in reach.
        trial = f"( for (({header[1]}; do ((++{count} <= {MOST_JOBS + 1})) || exit; done )"
        checks[str(TRIAL_ROUND)] = f"{trial} || {{ {ask('endless', site.number, str(MOST_JOBS))}; }}"
    else:
        most = MOST_UNCONDITIONAL_ROUNDS if runs_through and names & {"true", ":"} else MOST_ROUNDS
        checks[str(most + 1)] = ask("endless", site.number, str(most))
    cases = "".join(f"{rounds}) {check} ;; " for rounds, check in checks.items())
    return f"{count}=0; ", f"case $((++{count})) in {cases}esac"


class LoopWatch:
    def __init__(self) -> None:
        self.seen: dict[int, tuple[object, int, int]] = {}

    def check(self, site: Site, request: Request, job_count: int, sleep_count: int) -> None:
        count = int(request.words[0])
        if request.kind == "endless":
            raise site.place.refusal(f"this loop is endless, or has more than {count:,} rounds.", CURE)
        now = ((CHANGING.sub(b"", request.dump), request.words[1]), job_count, sleep_count)
        variables, jobs, sleeps = self.seen.get(site.number, now)
        self.seen[site.number] = now
        if count == CHECKED_ROUND and job_count == jobs and sleep_count != sleeps:
            cause = "this loop is endless at submit: it waits for something that only jobs or time would bring."
            raise site.place.refusal(cause, "Drop it: the queue waits for free GPUs, and `wait` for the lines above.")
        if count > CHECKED_ROUND and now[0] == variables:
            raise site.place.refusal("this loop is endless: nothing changes from round to round.", CURE)

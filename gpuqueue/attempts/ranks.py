"""Works out which rank's end decides an attempt. Each rank is first judged alone."""

import re
from dataclasses import replace

from gpuqueue.attempts.outcomes import Blame, Cause, Ending, Verdict
from gpuqueue.model.jobs import Attempt
from gpuqueue.model.states import JobState
from gpuqueue.model.stops import StopReason

# What a rank says when another has gone.
ECHOES = re.compile(
    r"connection ?(closed|reset|refused)|broken ?pipe|remote process exited|ncclremoteerror|collective.{0,20} timeout"
    r"|rendezvous(connection|closed|timeout)error|dist(network|store)error|failed to recv|timed out waiting",
    re.IGNORECASE,
)
# These stops come to all ranks at once, or name their node themselves.
OF_ONE_RANK = (Cause.EXIT, Cause.LAUNCH, Cause.KILLED, StopReason.OUTGREW, StopReason.IDLE)


def for_rank(verdict: Verdict, ending: Ending, attempt: Attempt) -> tuple[Verdict, Attempt]:
    """Return the verdict and the record that stand for the whole attempt, should this rank's end decide it.

    The record's `rank` becomes the one whose output is kept in Redis: this one if it failed, and otherwise rank 0.
    """
    blame = _blame(verdict, ending)
    # An attempt that succeeds lasts until its last rank ends.
    verdict = replace(verdict, precedence=(blame, -attempt.seconds if blame is Blame.NONE else attempt.seconds))
    if blame is not Blame.NONE and ending.how in OF_ONE_RANK:
        return replace(verdict, reason=verdict.reason + _which_rank(attempt)), attempt
    return verdict, replace(attempt, rank=0, log_dir="" if attempt.rank else attempt.log_dir)


def _which_rank(attempt: Attempt) -> str:
    if len(attempt.placements) == 1:
        return ""
    return f" (rank {attempt.rank}, on {attempt.placements[attempt.rank].node})"


def _blame(verdict: Verdict, ending: Ending) -> Blame:
    if verdict.state == JobState.SUCCEEDED:
        return Blame.NONE
    if ending.how is StopReason.PEER:
        return Blame.STOPPED_FOR_PEER
    if isinstance(ending.how, StopReason):
        return Blame.STOPPED
    return Blame.ECHOED if ending.how is Cause.EXIT and ECHOES.search(verdict.reason) else Blame.FAILED

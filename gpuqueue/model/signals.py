"""The value of `--signal`: which signal warns a job of a stop, and how long before."""

from gpuqueue.errors import InputError
from gpuqueue.model.units import format_duration, parse_duration

# By their numbers on Linux. The others cannot be caught, or mean something to every program.
NAMES = {"1": "HUP", "2": "INT", "3": "QUIT", "10": "USR1", "12": "USR2", "14": "ALRM", "15": "TERM", "23": "URG"}
# For a command that warns its own programs of the time limit, and passes on to them the warning of any other stop.
# Every process with a handler gets a warning, and programs in Go have one for each of the signals above.
RELAYED = "RTMIN"
USUAL_LEAD = "60"


def split_signal(text: str) -> tuple[str, float]:
    """Return the name and the seconds in `USR1@5m`, `SIGUSR1@300` or `10`."""
    word, timed, lead = (part.strip() for part in text.partition("@"))
    name = NAMES.get(word, word.upper().removeprefix("SIG"))
    if name not in (*NAMES.values(), RELAYED):
        choices = ", ".join(sorted(NAMES.values()))
        raise InputError(f"{word!r} is not a signal that can warn a job. Choose from {choices}, as in USR1@5m.")
    if not (lead_s := parse_duration(lead if timed else USUAL_LEAD)):
        raise InputError("a time of 0 would leave the job none to save in. Give a longer one, as in USR1@5m.")
    return name, lead_s


def parse_signal(text: str) -> str:
    """Return the option's value as it is stored, such as `USR1@300`."""
    name, lead_s = split_signal(text)
    return f"{name}@{lead_s:f}".rstrip("0").rstrip(".")


def limit_lead_s(signal: str) -> float:
    """Return how long before its time limit the queue begins to stop a job that has this value of `--signal`."""
    name, lead_s = split_signal(signal) if signal else ("", 0)
    return 0 if name == RELAYED else lead_s


def check_lead(signal: str, time_limit_s: float | None) -> None:
    """Raise if the warning would be due before the job has started."""
    if time_limit_s and (lead_s := limit_lead_s(signal)) >= time_limit_s:
        raise InputError(
            f"--signal would come {format_duration(lead_s)} before the time limit, "
            f"which is only {format_duration(time_limit_s)}.\nGive less time after the @, or a longer --time-limit."
        )

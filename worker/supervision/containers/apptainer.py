"""Keeps a container of Apptainer or Singularity to a job's cards. It runs nothing.

With `--nv` such a container sees every card, under the host's numbers. With `--cleanenv` it gets only the variables
that have a prefix.
"""

from .job import CARDS, RUNTIME_CARDS, Job, names, uuids, with_cards_replaced

PREFIXES = ("APPTAINERENV_", "SINGULARITYENV_")  # either program may go by the other's name
COMMANDS = ("exec", "run", "shell", "start", "test")


def fill_in(words: list[str], job: Job, keeps_environment: bool) -> tuple[list[str], dict[str, str]]:
    """Return the client's arguments and its environment. Without `keeps_environment`, as under sudo, that is lost."""
    env = dict(job.env)
    if (command := next((place for place, word in enumerate(words) if word in COMMANDS), None)) is None:
        return words, env
    # NVIDIA's own set-up may leave cards out, which shifts the numbers of the others.
    write = uuids if "--nvccli" in words else names
    cards = write(job.cards_for(next((env[prefix + CARDS] for prefix in PREFIXES if prefix + CARDS in env), None)))
    for name, value in job.given_variables.items():
        if not any(prefix + name in env for prefix in PREFIXES):
            env |= {prefix + name: value for prefix in PREFIXES}
    env |= {prefix + CARDS: cards for prefix in PREFIXES}
    if "--nvccli" in words and RUNTIME_CARDS in env:
        env[RUNTIME_CARDS] = uuids(job.cards) or "void"

    filled = with_cards_replaced(words, lambda wanted: write(job.cards_for(wanted)))
    has_file = any(word.partition("=")[0] == "--env-file" for word in words)
    if has_file or not keeps_environment:  # the flag wins over a file, which wins over a prefix
        filled[command + 1 : command + 1] = ["--env", f"{CARDS}={cards}"]
    return filled, env

"""Makes names that tell a batch's jobs apart, from what differs between their commands."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from gpuqueue.model.secrets import is_secret_name
from gpuqueue.model.text import printable, shorten
from gpuqueue.planner import paths, roles
from gpuqueue.planner.commands import Command, Draft, Role
from gpuqueue.planner.roles import main_program
from gpuqueue.planner.secrets import may_show
from gpuqueue.shell import programs
from gpuqueue.shell.flags import flag_values
from gpuqueue.shell.launchers import ASSIGNMENT, unwrap

MAX_NAME_CHARS = 80
MAX_VALUE_CHARS = 32
MIN_SETTINGS = 3  # this many settings are shown if they differ, even where fewer would tell the jobs apart
LAST_KEYS = ("$", " >", " cwd", " script")
SHORT_KEYS = {"SLURM_ARRAY_TASK_ID": "task"}
IGNORED_KEYS = programs.word_set("CUDA_VISIBLE_DEVICES master_port master-port main_process_port")


def name_jobs(jobs: Sequence[Draft]) -> list[str]:
    """Return a short name for each job, different from all the others."""
    groups: dict[str, list[int]] = defaultdict(list)
    for index, job in enumerate(jobs):
        groups[main_program(job) if job.role is Role.LAUNCH else ""].append(index)
    names = [""] * len(jobs)
    several = len(groups.keys() - {""}) > 1
    for program, indexes in groups.items():
        members = [jobs[index] for index in indexes]
        differences = _differences(members) if program and len(members) > 1 else [""] * len(members)
        for index, difference in zip(indexes, differences, strict=True):
            name = f"{program} {difference}" if difference and (several or "=" not in difference) else difference
            names[index] = shorten(printable(name or _short_form(jobs[index], program)), MAX_NAME_CHARS)
    counts, seen = Counter(names), Counter[str]()
    for index, name in enumerate(names):
        if counts[name] > 1:
            seen[name] += 1
            names[index] = f"{name} #{seen[name]}"
    return names


def _commands(job: Draft) -> Sequence[Command]:
    return roles.work_in(job) if roles.names_engine(job) else job.commands


def _short_form(job: Draft, program: str) -> str:
    """Return the program and its arguments, without the interpreter and the folders before it."""
    for command in _commands(job) if program else ():
        for position, word in enumerate(command.words):
            if programs.basename(word) == program.partition(" ")[0]:
                pairs = flag_values(command.words[position + 1 :])
                secrets = {value for flag, value in pairs if is_secret_name(flag)}
                rest = [word for word in command.words[position + 1 :] if word.rpartition("=")[2] not in secrets]
                return " ".join(" ".join([programs.basename(word), *rest]).split())
    return " ".join(str(job).split())


def _settings(job: Draft) -> dict[str, str]:
    """Return a job's settings by key, those of its command first. Keys of words without a flag start with a space."""
    found: dict[str, str] = {}
    for command in _commands(job):
        if len(job.commands) > 1 and roles.role_of(command) is not Role.LAUNCH:
            continue
        key, count, words = "", 0, unwrap(command.words)
        for flag, value in flag_values(words):
            if flag:
                key = flag.lstrip("-+")
                found.setdefault(key, value)
            elif value.endswith(".py"):
                found.setdefault(" script", value)
            elif key and found[key]:
                found[key] += "," + value
            else:
                count += 1
                found.setdefault(f" {count}", value)
        found.update(command.assigns)
        if len(words) < len(command.words):  # as in `env SEED=1 python`
            found.update(word.partition("=")[::2] for word in command.words[: -len(words)] if ASSIGNMENT.match(word))
    if roles.names_engine(job):
        from gpuqueue.planner.containers import outer_settings

        found.update((f"${key}", value) for key, value in outer_settings(job))
    for name, setting in job.env.items():
        if setting and may_show(name, setting, job.inherited):
            found.setdefault(SHORT_KEYS.get(name, f"${name}"), setting)
    for command in job.commands:
        if command.redirects or len(job.commands) > 1:
            found.update((f" >{n}", file) for n, file in enumerate(paths.outputs(command)))
    found[" cwd"] = job.cwd
    return found


def _differences(jobs: Sequence[Draft]) -> list[str]:
    """Return, for each job of one program, the settings that tell it from the others."""
    rows = [_settings(job) for job in jobs]
    columns: dict[str, dict[int, str]] = defaultdict(dict)
    for index, row in enumerate(rows):
        for key, value in row.items():
            columns[key][index] = value
    varying = [
        key
        for key, column in columns.items()
        if (len(column) < len(rows) or len(set(column.values())) > 1)
        and key not in IGNORED_KEYS
        and not is_secret_name(key)
    ]
    # Paths and run names come last, as they mostly repeat the other settings.
    derived = {key for key in varying if key.startswith(LAST_KEYS) or paths.looks_derived(key, columns[key].values())}
    varying.sort(key=derived.__contains__)
    groups = [0] * len(rows)  # jobs that the keys so far cannot tell apart share a number
    sizes = Counter(groups)
    words: list[list[str]] = [[] for _ in rows]
    for key in varying:
        column = columns[key]
        parts = Counter((groups[index], value) for index, value in column.items())
        numbers = {part: len(sizes) + n for n, part in enumerate(parts)}
        labels = _labels(key, set(column.values()))
        separates = any(count < sizes[old] for (old, _), count in parts.items())
        min_words = 1 if key in derived else MIN_SETTINGS
        for index, value in column.items():
            if separates or len(words[index]) < min_words:
                words[index].append(labels[value])
            if separates:
                sizes[groups[index]] -= 1
                groups[index] = numbers[groups[index], value]
        sizes.update({numbers[part]: count for part, count in parts.items() if separates})
    return [" ".join(row) for row in words]


def _labels(key: str, values: set[str]) -> dict[str, str]:
    """Return each value as `key=value`, without the folders that all values share."""
    low, high = min(values).split("/")[:-1], max(values).split("/")[:-1]
    shared = next((n for n, (a, b) in enumerate(zip(low, high, strict=False)) if a != b), min(len(low), len(high)))
    labels = {}
    for value in values:
        text = value.split("/", shared)[-1]
        text = text if len(text) <= MAX_VALUE_CHARS else "…" + text[1 - MAX_VALUE_CHARS :]
        labels[value] = text if key.startswith(" ") else f"{key.lstrip('$')}={text}" if value else key
    return labels

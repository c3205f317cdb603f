"""Hands the code that waits for a server to that server's job, and lets the script go on as if it had answered."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gpuqueue.model.secrets import is_secret_name
from gpuqueue.planner import addresses, roles
from gpuqueue.planner.commands import Command, Parts, Role, piped
from gpuqueue.planner.evaluate import waiting
from gpuqueue.planner.evaluate.bash import Question, exported
from gpuqueue.planner.evaluate.sites import WORD_END, Site, WaitSite, read_frames, round_words
from gpuqueue.planner.evaluate.state import ScriptState, needs_status
from gpuqueue.planner.evaluate.unknowns import MARK
from gpuqueue.planner.quoting import quote
from gpuqueue.planner.secrets import hide_secrets
from gpuqueue.shell import programs
from gpuqueue.shell.launchers import unwrap

OWN_VARIABLES = re.compile(
    r"BASH\w*|S?RANDOM|SECONDS|EPOCH\w+|LINENO|PIPESTATUS|FUNCNAME|PPID|E?UID|PWD|HOSTNAME|IFS|_"
)
LAST_PID = re.compile(r"\$!|\$\{!\}")
WHOLE_ADVICE = "Let the launch that needs it ask the server, or put both inside bash -c '...'."


def _whole_code(state: ScriptState, site: WaitSite) -> tuple[waiting.Survey, str]:
    """Return what the wait does, and its code after that of the functions which it calls."""
    found = waiting.survey(site.wait.statements, waiting.parsed_functions(state.script.functions))
    definitions = [f"{name}() {state.script.functions[name]}" for name in found.functions]
    return found, LAST_PID.sub("${last_pid}", "\n".join([*definitions, site.wait.code]))


def _names(code: str, wait: waiting.Wait) -> list[str]:
    return sorted(name for name in {*waiting.variables_read(code), *wait.checked} if not OWN_VARIABLES.fullmatch(name))


def ask_for_values(state: ScriptState, site: WaitSite, question: Question) -> str:
    """Return code that hands over the variables that a wait reads, if a server may be running."""
    if question.in_query or not state.background.latest(state.pids):
        return ""
    found, code = _whole_code(state, site)
    if not found.only_waits:
        return ""
    words = [*round_words(site.frames), '"$@"', WORD_END]
    for name in _names(code, site.wait):
        name = "__gq_pid" if name == "last_pid" and "${last_pid}" in code else name
        words += [f'"${{!{name}[@]}}"', WORD_END, f'"${{{name}[@]}}"', WORD_END]
    return f'__gq poll {site.number} {" ".join(words)}; eval "$__gq_do"'


def take_wait(state: ScriptState, site: WaitSite, question: Question) -> str:
    """Make a step of the wait if it is for a server, and return the code that bash is to run in its place."""
    wait, (found, code) = site.wait, _whole_code(state, site)
    words = iter(question.words)
    state.frames += read_frames(site, words)
    arguments = _next_list(words)
    values = {name: dict(zip(_next_list(words), _next_list(words), strict=True)) for name in _names(code, wait)}
    text = _filled(code, values, arguments)
    if not (polled := state.background.polled_by(text, state.pids, found.calls)):
        return ""
    if found.calls and not addresses.called_ports(text):  # as in `nc -z "$host" "$port"`
        text += "".join(f" localhost:{port}" for port in _port_values(values))
    state.background.note_poll(polled, text, state.counts.questions, asks=not wait.is_loop)
    # Later lines were planned for these values, so the job fails if the wait ends with others.
    expected = {name: wait.flags.get(name) or f'"${{{name}_before}}"' for name in wait.checked}
    before = [f"{name}_before=${{{name}-}}" for name in wait.checked if name not in wait.flags]
    checks = [f"[[ ${{{name}-}} == {value} ]] || exit" for name, value in expected.items()]
    # The script may print an answer further down, where the job no longer has it.
    checks += [f'echo "{name}: ${name}"' for name in wait.unknown if not wait.is_loop and not is_secret_name(name)]
    name = f"poll_{site.number}"
    if wait.is_tail:
        body = code
    else:  # a jump out of it means that the script has given up on the server
        body = "\n".join(
            ["exit() { builtin exit 1; }", *before, "for _ in 1; do", code, *checks, "return 0; done; exit"]
        )
    own = {n: v for n, v in values.items() if v and not _is_inherited(state, question, n, v)}
    # What an earlier wait has left unknown may be set again, but not read.
    own = {n: v for n, v in own.items() if not (re.search(rf"\b{n}=", code) and MARK.search(" ".join(v.values())))}
    state.unknowns.check([*arguments, *(item for value in own.values() for item in value.values())])
    _add(
        state, site, question, _call(name, own, arguments if re.search(r"\$\{?[\d@*#]", wait.code) else []), name, body
    )
    cause = "the script needs a server's answer at once, but the server starts only in a job."
    marks = state.unknowns.mark_as(wait.unknown, site.place.error(cause, WHOLE_ADVICE))
    return "; ".join(["__gq_polled=1", *(f"{name}={value}" for name, value in wait.flags.items()), *marks])


def _next_list(words: Iterator[str]) -> list[str]:
    return list(iter(words.__next__, WORD_END))


def _filled(code: str, values: Mapping[str, Mapping[str, str]], arguments: Sequence[str]) -> str:
    """Return the code with its plain variables filled in, and all their values after it, to search for addresses."""
    plain = {name: " ".join(value.values()) for name, value in values.items()}
    plain |= {str(number): word for number, word in enumerate(arguments, 1)}
    text = re.sub(r"\$(?:(\w+)|\{(\w+)\})", lambda match: plain.get(match[1] or match[2], ""), code)
    return " ".join([text.replace('"', ""), *plain.values()])


def _port_values(values: Mapping[str, Mapping[str, str]]) -> set[int]:
    return addresses.numbers_in(" ".join(" ".join(v.values()) for name, v in values.items() if "port" in name.lower()))


def _is_inherited(state: ScriptState, question: Question, name: str, value: Mapping[str, str]) -> bool:
    """Return whether the job's environment has the variable, so that its value need not be shown."""
    return name in exported(question.dump) and not state.background.pids_in(" ".join(value.values()))


def _call(name: str, values: Mapping[str, Mapping[str, str]], arguments: Sequence[str]) -> Parts:
    scalars = [(variable, value["0"]) for variable, value in values.items() if list(value) == ["0"]]
    call = Command(["poll_server", name, *arguments], scalars)
    arrays: Parts = []
    for variable, value in values.items():
        if list(value) != ["0"]:
            arrays += [] if all(map(str.isdecimal, value)) else [f"declare -A {variable}; "]
            arrays += [Command([], [(f"{variable}[{quote(key)}]", item) for key, item in value.items()]), "; "]
    return ["(", *arrays, call, ")"] if arrays else [call]


def _add(state: ScriptState, site: Site, question: Question, parts: Parts, name: str = "", body: str = "") -> None:
    job = state.control(site, question, parts)
    job.commands = [part for part in parts if isinstance(part, Command)]
    job = hide_secrets(job, state.secrets, exported(question.dump))
    prelude = (*job.prelude, f"{name}() {{\n{body}\n}}") if name else job.prelude
    state.scopes.add(replace(job, commands=[], prelude=prelude, strict=True))
    state.last = None


def answer_call(state: ScriptState, site: Site, question: Question, commands: Sequence[Command]) -> str | None:
    """Return the code to run in place of a pipeline that waits for a server or tests it, or None for any other."""
    background, words = state.background, unwrap(commands[0].words)
    name, text = programs.basename("".join(words[:1])), " ".join(map(str, commands))
    is_asked = question.in_query or state.is_condition(site)
    is_probe = name in programs.NETWORK_TOOLS or "/dev/tcp/" in text
    if not background.latest(state.pids):
        return _without_server(state, site, question, commands) if is_probe and is_asked else None
    waits, is_call = _waits(state, commands), is_probe or waiting.is_check(words)
    # `curl ... && break` decides the script's way as a condition does.
    is_loop = "loop" in site.enclosing
    is_tested = (
        is_call and not state.scopes.chain and state.is_tested(site) and (is_loop or name not in ("curl", "wget"))
    )
    if not waits and not (is_call and is_asked) and not (is_tested and _only_asks(commands)):
        return None
    if not (polled := background.polled_by(text, state.pids, waits.calls if waits else True)):
        return None
    if question.in_query:
        if not is_probe:
            return None
        raise site.place.error("the script needs a server's answer at once, but it starts only in a job.", WHOLE_ADVICE)
    background.note_poll(polled, text, state.counts.questions, asks=not waits and not is_loop)
    job = state.job_of(site, question, commands, Role.PRINT)
    retry = ["--again"] * (is_loop and not waits)
    if len(commands) == 1:
        command = job.commands[0]
        parts: Parts = [replace(command, words=["poll_server", *retry, *(command.words or [":"])])]
    else:
        name = f"poll_{state.counts.questions}"
        parts = [f"{name}() {{ ", *piped(job.commands), "; }; ", Command(["poll_server", *retry, name])]
    _add(state, site, question, parts)
    return ""


def _only_asks(commands: Sequence[Command]) -> bool:
    """Return whether the pipeline sends no data and keeps no answer, so that it can be repeated."""
    words = itertools.chain.from_iterable(command.words for command in commands)
    sends = any(re.fullmatch(r"-d.*|--data.*|--json|--post.*|-F|-T", word) for word in words)
    return not sends and not any(redirect.file for command in commands for redirect in command.redirects)


def _waits(state: ScriptState, commands: Sequence[Command]) -> waiting.Survey | None:
    """Return what a pipeline does that waits by itself: `bash -c 'until ...'`, or `tail -f log | grep -m1 ready`."""
    words = unwrap(commands[0].words)
    if roles.follows_file(words):
        stops = any(re.fullmatch(r"-\w*[qm]\w*|.*/ ?q", word) for command in commands[1:] for word in command.words)
        return waiting.Survey() if stops else None
    if len(commands) > 1 or not words or programs.basename(words[0]) not in programs.SHELLS or "-c" not in words[:-1]:
        return None
    code = words[words.index("-c") + 1]
    found = waiting.survey(waiting.parsed(code), waiting.parsed_functions(state.script.functions))
    return found if found.only_waits and re.search(r"\b(?:until|while)\b", code) else None


def _without_server(state: ScriptState, site: Site, question: Question, commands: Sequence[Command]) -> str | None:
    """Answer a test of a port before its server has started, or after it has ended: the job has it to itself."""
    text = " ".join(map(str, commands))
    background = state.background
    ports = {port for p in background.stopped[-1:] for port in addresses.named_ports(p.job) | p.polled_ports}
    if ports & addresses.numbers_in(text):
        return "builtin printf 000; false" if "http_code" in text else "false"
    if question.in_query or not roles.LOCAL_ADDRESS.search(text) or not roles.is_slow(commands[0].words):
        return None
    refusal = needs_status(site.place, state.job_of(site, question, commands, Role.FILES))
    if "loop" in site.enclosing and (site.number, background.last_pid) in background.asked:
        raise refusal  # it waits for a server that the script does not start
    background.asked.add((site.number, background.last_pid))
    background.assumptions.append((0, refusal))
    return "false"

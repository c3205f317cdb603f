"""Tells which variables and flags hold secrets, and finds their values in what the whole lab can read."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from urllib.parse import quote, unquote

SECRET_NAME = re.compile(
    r"(?:^|[-_.])(?:(?:api|access|auth)?(?:token|key)|secret|password|passwd|pass|credentials?)\d*$|secret|password",
    re.IGNORECASE,
)
# A loop's `key`, or a tokenizer's `eos_token`.
HARMLESS_NAME = re.compile(r"^-*key$|(?:eos|bos|pad|mask|unk|sep|cls|max|num|sort|input|label|text|metric)[-_]", re.I)
URL_WITH_PASSWORD = re.compile(r"[\w+.-]+://[^/@\s:]*:([^/@\s]+)@")
MIN_CHARS = 4
MIN_UNNAMED_CHARS = 12
HIDDEN = "[hidden]"
LIKE_A_PASSWORD = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\S{8,}")
# A plain `_KEY` is as often the name of a model, a column or a cache entry, and a `_TOKEN` one of a tokenizer.
ANY_KEY = re.compile(r"(?!.*(?:api|access|auth|secret|pass|priv|crypt|sign|licen|master|admin)).*_key", re.IGNORECASE)
WORD = r"(?:[A-Z]?[a-z]{1,14}\d{0,4}[a-z]?|\d{1,4}[A-Za-z]?)"
WORDS = re.compile(rf"(?>{WORD})(?:[-_./](?>{WORD}))*")
MARKUP = re.compile(r"<\S+>|\[/?[A-Z_]+\]")
PATH = re.compile(r"(?!/[A-Za-z\d+/]{39}$)[~.]?/[\w./-]*")  # a key of AWS may begin with a slash too
ASSIGNMENT = re.compile(r"""(?:^|\s)(\w+)=((?:'[^']*'|"[^"$`]*"|[^\s;'"$`])+)""")
SETTING = re.compile(r"""(?<![\w.-])(?:([\w.-]+)(?:=|["']: *)|(--?\w[\w.-]*) +(?!-))""")
VALUE = re.compile(r"""'[^']*'|"[^"]*"|[^\s&]+""")
# These need no name: a URL's password, a header's token, and the tokens whose issuers mark them.
CREDENTIAL = re.compile(r"(://[^/@\s:]*:)[^/\s]+(?=@)|(\bBearer )\S+|\b(?:hf_|gh[ops]_|sk-)(?=[\w-]*[A-Z])[\w-]{30,}")
MAX_SEARCHED_CHARS = 2000


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    return bool(SECRET_NAME.search(name)) and (name == "KEY" or not HARMLESS_NAME.search(name))


def texts_to_hide(env: Mapping[str, str], prelude: str) -> list[tuple[str, str]]:
    """Return a job's secrets as its output may show them, each as what stands before it and the secret itself.

    A short value, such as `true` or `admin`, could be there by chance, so it counts only after its name. So does
    one such as `resnet50-imagenet` under a name that need not be a secret's.
    """
    found: set[tuple[str, str]] = set()
    for name, value in (*env.items(), *_assignments(prelude)):
        for password in URL_WITH_PASSWORD.findall(value) if "://" in value else ():
            found |= {(":", f"{password}@"), *(("", text) for text in (password, unquote(password)) if _is_rare(text))}
        if not is_secret_name(name) or len(value) < MIN_CHARS or PATH.fullmatch(value):
            continue
        if name.upper().endswith("TOKEN") and MARKUP.fullmatch(value):
            continue
        if _is_rare(value) and not (ANY_KEY.fullmatch(name) and WORDS.fullmatch(value)):
            lines = filter(_is_rare, map(str.strip, value.splitlines()))
            found |= {("", text) for line in lines for text in (line, quote(line, safe="", errors="replace"))}
        else:
            found |= {(f"{name}{between}", value) for between in ("=", "='", '="', ": ", "': '", '": "')}
    return sorted(found)


def _is_rare(text: str) -> bool:
    return len(text) >= MIN_UNNAMED_CHARS or bool(LIKE_A_PASSWORD.fullmatch(text))


def _assignments(code: str) -> Iterator[tuple[str, str]]:
    """Yield the variables that may be secrets among those that a job's prelude sets."""
    for written_name, word in ASSIGNMENT.findall(code):
        name = written_name.rstrip("_")  # the planner adds that for a variable's second value
        if is_secret_name(name) or "://" in word:
            with suppress(ValueError):
                yield name, "".join(shlex.split(word))


def without_secrets(words: Sequence[str]) -> str:
    """Return a process's command line for others to read. One word may hold many, as after `bash -c`."""
    shown = []
    for before, word in zip(["", *words], words, strict=False):
        name, has_value, _ = word.partition("=")
        if re.fullmatch(r"-[\w.-]+", before) and is_secret_name(before) and not word.startswith("--"):
            shown.append(HIDDEN)
        elif has_value and re.fullmatch(r"[\w.+-]+", name) and is_secret_name(name):
            shown.append(f"{name}={HIDDEN}")
        else:
            shown.append(_text_without_secrets(word[:MAX_SEARCHED_CHARS]))
    return " ".join(shown)


def _text_without_secrets(text: str) -> str:
    for setting in reversed(list(SETTING.finditer(text))):
        if is_secret_name(setting[1] or setting[2]) and (value := VALUE.match(text, setting.end())):
            text = text[: value.start()] + HIDDEN + text[value.end() :]
    return CREDENTIAL.sub(lambda match: (match[1] or match[2] or "") + HIDDEN, text)

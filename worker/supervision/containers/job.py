"""What the shim knows of the job that it runs in."""

import ctypes
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

CARDS, CARD_ORDER, BY_BUS = "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "PCI_BUS_ID"
RUNTIME_CARDS = "NVIDIA_VISIBLE_DEVICES"  # CUDA's images set it to `all`, and NVIDIA's runtime obeys it
RUN_VARIABLE = "GPUQUEUE_RUN_UID"  # a container that the job enters has that of the job that started it
MAX_CARDS_BYTES = 8192
# The list ends before another variable, as in `--env CUDA_VISIBLE_DEVICES=0,1,SEED=2`.
SETS_CARDS = re.compile(rf"""\b{CARDS}=["']?(?P<cards>\w[\w-]*(?:,[\w-]+\b(?!=))*)""")


class Card(NamedTuple):
    name: str  # as CUDA_VISIBLE_DEVICES has it on the host
    uuid: str


class Job(NamedTuple):
    key: str  # the attempt's
    watch_folder: str
    identity: str  # the same for all the job's attempts, and for no other job
    attempt: int
    cards: Sequence[Card]
    own_cards: Callable[[str], str]  # turns a value of CUDA_VISIBLE_DEVICES into one that names only the job's cards
    env: Mapping[str, str]  # that of the program that starts the container
    given: Sequence[str]  # the names of the variables that the queue has set

    def cards_for(self, wanted: str | None) -> list[Card]:
        """Return the job's cards that stand for a list of cards. None and `all` mean those that the caller sees."""
        if wanted is None or wanted == "all":
            wanted = self.env.get(CARDS, names(self.cards))
        words = filter(None, self.own_cards(wanted).split(","))
        return [card for word in words for card in self.cards if word == card.name or card.uuid.startswith(word)]

    @property
    def given_variables(self) -> dict[str, str]:
        """Return those of the queue's variables that a container needs as they are."""
        given = {name: self.env[name] for name in self.given if name in self.env}
        return given | {CARD_ORDER: BY_BUS, RUN_VARIABLE: self.key}


def names(cards: Sequence[Card]) -> str:
    return ",".join(card.name for card in cards)


def uuids(cards: Sequence[Card]) -> str:
    return ",".join(card.uuid for card in cards)


def with_cards_replaced(words: Sequence[str], replacement: Callable[[str], str]) -> list[str]:
    """Return the words with another value wherever they set CUDA_VISIBLE_DEVICES, as in the text of `bash -c`."""

    def replace(found: re.Match[str]) -> str:
        return found[0].removesuffix(found["cards"]) + replacement(found["cards"])

    return [SETS_CARDS.sub(replace, word) for word in words]


def ask_library(path: str, env: Mapping[str, str]) -> Job:
    """Return the job whose library is at this path. It maps cards too, so a container gets what a program would."""
    library = ctypes.CDLL(path)
    library.gpuqueue_setting.restype = ctypes.c_char_p

    def setting(name: str) -> str:
        return os.fsdecode(library.gpuqueue_setting(f"={name}=".encode()) or b"")

    def own_cards(wanted: str) -> str:
        answer = ctypes.create_string_buffer(MAX_CARDS_BYTES)
        library.gpuqueue_own_cards(os.fsencode(wanted), answer, ctypes.c_size_t(MAX_CARDS_BYTES))
        return os.fsdecode(answer.value)

    pairs = zip(setting("cards").split(","), setting("uuids").split(","), strict=False)
    cards = [Card(name, uuid) for name, uuid in pairs if name]
    job_id, _, attempt = setting("attempt").partition(".")
    identity = f"{setting('batch')}.{job_id}"
    return Job(
        setting("key"), os.path.dirname(path), identity, int(attempt), cards, own_cards, env, setting("given").split()
    )

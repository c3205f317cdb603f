"""What Apprise sends to services with fixed hosts. Their requests are caught before any connection is made."""

import json
import re
from pathlib import Path
from urllib.parse import unquote_plus

import pytest
from requests import Response
from requests.adapters import HTTPAdapter

from gpuqueue.messages import Delivery, Message, services

MANUAL = Path(__file__).parents[3] / "docs" / "jobs.md"
HOSTILE = "@everyone @room @**all** <!channel> <@123> <at>Al</at> <b>bold</b> [here](https://a.example) \\u0040here"
DISCORD = f"discord://{'1' * 18}/{'t' * 64}"
ADDRESSES = [
    DISCORD,
    f"{DISCORD}?format=markdown",
    "slack://T0000000/B0000000/tokentokentoken",
    "workflows://teams.example/workflow/signature",
    "ntfy://topic",
    "tgram://123456789:token/12345",
    "mmosts://chat.example/token",
    f"zulip://bot@lab/{'t' * 32}/stream",
    "matrixs://me:token@chat.example?mode=slack",
    "gchat://space/key/token",
    "rockets://token1/token2@chat.example",
]


@pytest.fixture
def sent(monkeypatch):
    requests = []

    def catch(_, request, **__):
        requests.append(request)
        response = Response()
        response.status_code, response.request, response.url = 200, request, request.url
        response._content = b"ok" if "slack" in request.url else b'{"ok": true}'
        return response

    monkeypatch.setattr(HTTPAdapter, "send", catch)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "")  # so that what `send` sets does not outlast the test
    return requests


def text_of(request):
    if "json" in request.headers["Content-Type"]:
        return json.dumps(json.loads(request.body), ensure_ascii=False)
    return unquote_plus(request.body)


@pytest.mark.parametrize("address", ADDRESSES)
def test_a_name_mentions_nobody_and_brings_no_markup(address, sent):
    assert services.send(address, Message(f"Batch ({HOSTILE})", [f"Job 1 ({HOSTILE}): oom"], "failure")) == Delivery()
    (text,) = map(text_of, sent)
    assert "everyone" in text and "oom" in text
    assert not re.search(r"@|<!|<at>|<b>bold|https://a\.example|mention", text)


def test_a_long_message_is_cut_to_what_the_service_takes(sent):
    services.send(DISCORD, Message("Batch", ["word " * 1000]))
    (request,) = sent
    assert 1500 < len(json.loads(request.body)["content"]) <= 2000


def test_a_title_alone_is_shown_once(sent):
    services.send(DISCORD, Message("Batch 3 has ended."))
    assert json.loads(sent[0].body)["content"] == "Batch 3 has ended."


def test_the_manuals_examples_lead_where_they_say(sent):
    examples = dict(re.findall(r"^\| ([\w ,]+) \| `(\w+://[^`]+)`", MANUAL.read_text(), re.MULTILINE))
    assert {"Mail", "Slack", "Discord", "Teams", "ntfy"} <= set(examples)
    for name, address in examples.items():
        if not address.startswith("https://"):
            assert services.problem_with(address) is None, name
    mail = services._open(examples["Mail"])
    assert (mail.smtp_host, mail.port, mail.secure_mode) == ("smtp.example.org", 587, "starttls")
    assert [recipient for _, recipient in mail.targets] == ["me@example.org"]
    for name in ("Teams", "ntfy"):
        services.send(examples[name], Message("Batch"))
    teams, ntfy = (request.url for request in sent)
    assert teams.startswith("https://host/powerautomate/automations/direct/workflows/WORKFLOW/")
    assert "sig=SIGNATURE" in teams and ntfy.startswith("https://ntfy.sh")

"""`--begin`, `--fail-fast` and `--notify-on`, on real workers."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.lab import until


@pytest.fixture
def webhook():
    """A server whose `received` lists the messages that it has taken. It first answers with its `refusals`."""

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status = server.refusals.pop() if server.refusals else 200
            server.received += [body] * (status == 200)
            self.send_response(status)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        server.received, server.refusals, server.address = [], [], f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_late_job_starts_on_its_node_and_each_message_comes_once_and_in_order(lab, webhook):
    lab.add("a")
    lab.add("b")
    webhook.refusals.append(503)
    options = {"begin": 1, "node": "b", "notify": webhook.address, "notify_on": "start,failure,end"}
    script = "python train.py --exit 1\npython train.py --seed 2\n"
    first, _ = lab.client.wait(lab.client.submit_script(script, mem="1G", max_running=1, **options))
    assert first.started_at - first.submitted_at > 0.1
    until(lambda: not lab.redis.exists("gq:notices"))
    assert [body["event"] for body in webhook.received] == ["start", "failure", "end"]


def test_a_run_that_holds_itself_ends_and_tells_and_is_resumed_on_the_fixed_code(lab, webhook):
    (lab.work / "fit.py").write_text("raise SystemExit(1)")
    flags = ("--simulate", "24G", "--exclusive", "--fail-fast", 1, "--notify", webhook.address)
    held = lab.run("run", *flags, "--sweep", "n=1,2,3", "--", "python", "fit.py", "{n}", code=1)
    assert "Batch 1 is held: job 1 failed (--fail-fast). `gpuqueue run --resume 1`" in held.stdout
    (lab.work / "fit.py").write_text("")
    assert "3 succeeded" in lab.run("run", "--simulate", "24G", "--resume", 1).stdout
    assert [body["event"] for body in webhook.received] == ["held", "end"]

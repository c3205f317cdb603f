"""What `show` says of a job's use of its GPU, its process, its log, its attempts and its webhook."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.lab import until

SAVES_ON_TERM = "trap 'exit 0' TERM; echo $$; while sleep 0.05; do :; done"


def test_show_gives_the_share_of_the_gpu_and_of_the_reservation(lab):
    lab.add("a")
    job = lab.client.submit(["python", "train.py", "--mib", "2048", "--util", "40", "--seconds", "600"], mem="8G")
    until(lambda: 30 <= (lab.client.job(job).util or 0) <= 40)
    lab.client.cancel(job)
    (ended,) = lab.client.wait(job)
    said = lab.run("show", job.id).stdout
    assert 30 <= ended.util <= 40 and f"{ended.util}% on average" in said and "peak 2.0 GiB (25% of that)" in said


def test_show_gives_the_process_and_the_log_and_a_cancelled_attempt_stays_cancelled(lab):
    lab.add("a")
    job = lab.client.submit(["bash", "-c", SAVES_ON_TERM], gpus=0, time_limit="2h").id
    pid = until(lambda: lab.client.job(job).pid)
    until(lambda: lab.client.logs(job))
    running = lab.client.job(job)
    assert Path(running.log_path).read_text() == f"{pid}\n"
    said = lab.run("show", job).stdout
    assert f"{pid} on " in said and running.log_path in said and "--time-limit 2h\n" in said

    lab.client.cancel(job)
    (ended,) = lab.client.wait(job)
    assert (ended.exit_code, ended.pid, ended.log_path) == (0, None, running.log_path)
    lab.client.retry(job)
    assert lab.run("show", job).stdout.rstrip().endswith(": cancelled")


@pytest.mark.parametrize(
    "status, said", [(302, "redirected"), (307, "redirected"), (403, "HTTP 403"), (None, "refused")]
)
def test_show_says_when_the_webhook_was_not_delivered(lab, status, said):
    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status)
            self.send_header("Location", "/sign-in")
            self.end_headers()

    lab.add("a")
    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        port = server.server_port if status else lab.free_port()
        job = lab.client.submit(["true"], gpus=0, notify=f"http://127.0.0.1:{port}/s3cr3t")
        note = until(lambda: lab.run("show", job.id).stderr)
        server.shutdown()
    assert "was not delivered" in note and said in note and "s3cr3t" not in note

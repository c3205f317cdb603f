"""The dashboard over HTTP: the token, the API, the metrics and the log relay."""

import http.client
import json
import os
import re
import signal
import socket
import ssl
import subprocess
import sys
from typing import NamedTuple

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from gpuqueue.dashboard.app import create_app
from gpuqueue.dashboard.shares import Split, split
from gpuqueue.model.gpus import MARGIN_MIB, Claim, Gpu
from tests.by_hand import ByHand, lines, submit
from tests.integration.test_messages import make_certificate
from tests.lab import GPUQUEUE, SOON_OFFLINE, until

TOKEN = "0ne+Token/for=tests"
MIB = 1024**2


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)


class Dashboard:
    def __init__(self, lab, token=TOKEN, args=("dashboard", "--port", 0), env=None):
        self.process = lab.start(*args, node="web", env={"GPUQUEUE_DASHBOARD_TOKEN": token} | (env or {}))

        def link():
            assert self.process.poll() is None, lab.log("web")
            return re.search(r"(http://127\.0\.0\.1:(\d+))/(?:\?token=(\S+))?\s", lab.log("web"))

        self.origin, self.port, printed = until(link).groups()
        self.token = token or printed

    def get(self, path, headers=None, method="GET", body=None):
        """With the token, unless `headers` are given."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        try:
            connection.request(method, path, body, self.bearer if headers is None else headers)
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read())
        finally:
            connection.close()

    def post(self, action, order, headers=None):
        sent = (
            self.bearer
            | {"Content-Type": "application/json"}
            | ({"Origin": self.origin} if headers is None else headers)
        )
        return self.get(f"/internal/{action}", sent, "POST", json.dumps(order))

    def series(self):
        families = text_string_to_metric_families(self.get("/metrics").body.decode())
        return {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}

    @property
    def bearer(self):
        return {"Authorization": f"Bearer {self.token}"}


def submit_as(user, lab, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("gpuqueue.config.user_name", lambda uid=None: user)
        return lab.client.submit(["python", "train.py"]).id


def test_all_but_the_health_check_needs_the_token_which_is_never_printed(lab):
    web = Dashboard(lab)
    assert web.get("/healthz", {}).status == 200
    for path in (
        "/api/cluster",
        "/metrics",
        "/internal/sign-in",
        "/internal/overview",
        "/internal/jobs/1/log",
        "/nowhere",
    ):
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer é"}, {"Cookie": "gpuqueue=1"}):
            assert web.get(path, headers).status == 401
        assert web.get(f"{path}?token=%ff", {}).status == 401

    page = web.get(f"/?token={TOKEN}", {})
    assert page.status == 200 and "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert "Set-Cookie" not in page.headers and page.body == web.get("/", {}).body

    web.process.send_signal(signal.SIGTERM)
    assert web.process.wait() == 0
    assert TOKEN not in lab.log("web") and lab.password not in lab.log("web")


def test_a_sign_in_lasts_thirty_days_and_a_ticket_opens_one_download_for_ten_minutes(lab, monkeypatch):
    web, clock = create_app(lab.client, TOKEN).test_client(), [1_800_000_000]
    monkeypatch.setattr("itsdangerous.TimestampSigner.get_timestamp", lambda _: clock[0])

    def get(path, secret=None):
        return web.get(f"/internal/{path}", headers={"Authorization": f"Bearer {secret}"} if secret else {})

    sign_in = get("sign-in", TOKEN).json["sign_in"]
    csv, overview = (get(f"ticket?path={path}", sign_in).json["ticket"] for path in ("jobs.csv", "overview"))
    assert get(f"jobs.csv?ticket={csv}").status_code == 200 and TOKEN not in sign_in + csv
    for path in (f"jobs/1/download?ticket={csv}", f"overview?ticket={overview}", f"jobs.csv?ticket={sign_in}"):
        assert get(path).status_code == 401
    assert get("overview", csv).status_code == 401
    clock[0] += 601
    assert get(f"jobs.csv?ticket={csv}").status_code == 401 and get("sign-in", sign_in).json["sign_in"] == sign_in
    clock[0] += 30 * 86400
    assert get("overview", sign_in).status_code == 401


@pytest.mark.hosts
@pytest.mark.parametrize("flags", [(), ("--no-tls",)])
def test_beyond_loopback_it_speaks_tls_unless_told_not_to(lab, flags):
    """It runs in a network of its own, so that it is open to nobody."""
    script = 'ip link set lo up && exec "$@"'
    words = ("unshare", "--net", "sh", "-c", script, "sh", *GPUQUEUE, "dashboard", "--bind", "0.0.0.0", *flags)
    process = lab.spawn("web", *words, env={"GPUQUEUE_DASHBOARD_TOKEN": TOKEN})
    until(lambda: "Whoever" in lab.log("web"))
    scheme, certificate = "http" if flags else "https", lab.state("web") / "dashboard/certificate.pem"
    ask = f"import urllib.request as web; print(web.urlopen('{scheme}://127.0.0.1:8750/healthz').read())"
    inside = ["nsenter", "--net", "-t", str(process.pid), sys.executable, "-c", ask]
    assert subprocess.check_output(inside, env={"SSL_CERT_FILE": certificate, "PATH": os.defpath}) == b"b'ok\\n'\n"
    assert f"Open {scheme}://" in lab.log("web") and certificate.exists() == (not flags)


def test_a_silent_connection_holds_up_neither_others_nor_the_exit(lab):
    cert, key = make_certificate(lab.root)
    process = lab.start(
        "dashboard", "--port", port := lab.free_port(), "--tls-cert", cert, "--tls-key", key, node="web"
    )
    until(lambda: "fingerprint" in lab.log("web"))
    with socket.create_connection(("127.0.0.1", port)):
        connection = http.client.HTTPSConnection("localhost", port, context=ssl.create_default_context(cafile=cert))
        connection.request("GET", "/healthz")
        assert connection.getresponse().status == 200
        process.terminate()
        assert process.wait(30) == 0 and "Traceback" not in lab.log("web")


def test_by_default_it_listens_on_loopback_and_prints_a_link_with_a_new_token(lab):
    web = Dashboard(lab, token=None)
    assert len(web.token) >= 32 and web.get(f"/api/cluster?token={web.token}", {}).status == 200
    listening = [c.laddr.ip for c in psutil.Process(web.process.pid).net_connections() if c.status == "LISTEN"]
    assert listening == ["127.0.0.1"]

    assert "Give another --port" in lab.run("dashboard", "--port", web.port, code=1).stderr
    assert "is not an address" in lab.run("dashboard", "--bind", "a..b", code=2).stderr
    assert "has a space" in lab.run("dashboard", env={"GPUQUEUE_DASHBOARD_TOKEN": "two words"}, code=2).stderr
    wrong = {"GPUQUEUE_URL": lab.url.replace(lab.password, "wrong")}
    assert "refuses the password" in lab.run("dashboard", "--port", 0, env=wrong, code=3).stderr


def test_it_starts_without_redis_and_then_answers_as_ls_does(bare_lab):
    lab, web = bare_lab, Dashboard(bare_lab)
    away = web.get("/api/cluster")
    assert away.status == 503 and "cannot reach Redis" in away.json()["error"]
    assert web.series() == {("gpuqueue_up",): 0} and web.get("/healthz").status == 200

    lab.start_redis()
    lab.client.submit_script("python train.py --seed 1\npython train.py --seed 2\n")
    assert web.get("/api/cluster").json() == lab.json("ls")


def test_metrics_split_each_gpu_and_drop_the_figures_of_a_silent_node(lab):
    lab.config.write_text(SOON_OFFLINE)
    web = Dashboard(lab)
    lab.add("a", "24G")
    lab.outsider("a", 0, 3000, util=10)
    lab.client.submit(["python", "train.py", "--mib", "5000", "--seconds", "600"], mem="8G")
    expected = {"total": 24564, "jobs": 5000, "untaken": 3192, "outside": 3000, "room": 12922 - MARGIN_MIB}

    def memory():
        series = web.series()
        return {part: series.get((f"gpuqueue_gpu_memory_{part}_bytes", "0", "a"), 0) / MIB for part in expected}

    until(lambda: memory() == expected)
    until(lambda: web.series()["gpuqueue_jobs", "running"] == 1)

    lab.power_off("a")
    until(lambda: web.series()["gpuqueue_node_state", "a", "offline"])
    assert {name for name, *_ in web.series() if "_gpu_" in name} == {"gpuqueue_gpu_available"}
    assert web.series()["gpuqueue_jobs", "unknown"] == 1


@pytest.mark.parametrize(
    ("claim", "parts"),
    [
        (Claim("job", "u", 3000, job=1, used_mib=1000), Split(1000, 2000, 500, 6500 - MARGIN_MIB)),
        (Claim("whole", "u", 3000, job=1, used_mib=1000, whole=True), Split(1000, 8500, 500, 0)),
        (Claim("pick", "u", 3000, used_mib=1000), Split(0, 2000, 1500, 6500 - MARGIN_MIB)),
        (Claim("squeezed", "u", 9900, job=1, used_mib=1000), Split(1000, 8500, 500, 0)),
    ],
)
def test_the_parts_of_a_bar_never_exceed_the_card(claim, parts):
    assert split(Gpu(0, "GPU-0", total_mib=10000, used_mib=1500, free_mib=8500, claims=(claim,))) == parts


def test_an_action_needs_the_own_page_good_input_and_force_for_another_users_job(lab, monkeypatch):
    web, mine, theirs = (
        Dashboard(lab),
        lab.client.submit(["python", "train.py"]).id,
        submit_as("vision", lab, monkeypatch),
    )
    elsewhere = ({}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}, {"Sec-Fetch-Site": "same-site"})
    both = {"seen": {"queued": f"{mine},{theirs}"}}
    assert [web.post("hold", both, headers).status for headers in elsewhere] == [403] * 4
    assert web.get("/internal/hold").status == 405
    for seen in (None, {}, [1], {"queued": 1}, {"queued": "x"}, {"nice": "1"}, {"queued": "1-99999999999"}):
        assert web.post("hold", {"seen": seen}).status == 400, seen
    for query in ("state=nice", "batch=x", "batch=99", "limit=-1", "since=never"):
        assert web.get(f"/internal/jobs?{query}").status == 400, query
    for order in (both, both | {"force": "yes"}):
        assert web.post("hold", order).json()["owners"] == ["vision"]
    assert lab.client.cluster().counts["queued"] == 2

    assert web.post("hold", both | {"force": True}).json() == {"lines": ["Held 2 jobs: 1-2."], "is_plain": True}
    assert lab.client.job(theirs).forced.startswith("hold by ")


def test_an_action_leaves_alone_a_job_that_has_changed_since_the_user_saw_it(lab):
    web, worker = Dashboard(lab), ByHand(lab.client)
    done, failed = submit(lab, lines(2))
    worker.finish(worker.start_next())
    worker.finish(worker.start_next(), "failed")
    refusal = web.post("retry", {"seen": {"failed": f"{done}"}})
    assert refusal.status == 409 and "is now in the state succeeded" in refusal.json()["error"]
    assert web.post("retry", {"seen": {"failed": f"{done}-{failed}"}}).json()["lines"] == [
        "Requeued 1 job: 2.",
        "Job 1 had changed or did not allow it, and was left alone.",
    ]
    assert worker.states([done, failed]) == ["succeeded", "queued"]


def test_a_long_log_is_served_by_offset_in_bounded_parts_and_whole_as_a_download(lab):
    web = Dashboard(lab)
    lab.add("a")
    job = lab.client.submit(["seq", "200000"], gpus=0).id
    lab.client.wait(job)
    whole = b"".join(b"%d\n" % n for n in range(1, 200001))
    path = f"/internal/jobs/{job}"

    newest = web.get(f"{path}/log")
    assert newest.body == b"".join(whole.splitlines(keepends=True)[-3000:]) and newest.headers["Log-Complete"] == "1"
    assert int(newest.headers["Log-Next"]) == int(newest.headers["Log-Start"]) + len(newest.body) == len(whole)
    assert web.get(f"{path}/log?offset={len(whole) - 7}").body == b"200000\n"
    assert web.get(f"{path}/log?offset={len(whole)}").body == b""
    assert web.get(f"{path}/download").body == whole
    assert web.get(f"{path}/log?attempt=2").status == web.get(f"{path}/download?attempt=2").status == 400

    lab.power_off("a")
    lab.state("a").rename(lab.root / "gone")
    kept = web.get(f"{path}/log")
    assert kept.body.endswith(b"199999\n200000\n") and kept.headers["Log-Note"]
    end = web.get(f"{path}/download")
    assert end.body.startswith(b"[gpuqueue: this is only the end") and "end-only" in end.headers["Content-Disposition"]

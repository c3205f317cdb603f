"""A scrape by a real Prometheus, set up as docs/admin.md says."""

import http.client
import json
import re
import shutil
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlencode

import pytest

from tests.by_hand import ByHand, lines, submit
from tests.e2e.test_dashboard import MIB, Dashboard
from tests.lab import until

pytestmark = pytest.mark.slow

GUIDE = Path(__file__).parents[2] / "docs" / "admin.md"


def ask(port, query):
    """Return the values of the query's series, or none while Prometheus is starting."""
    with suppress(OSError, ValueError), closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as server:
        server.request("GET", f"/api/v1/query?{urlencode({'query': query})}")
        return [float(series["value"][1]) for series in json.load(server.getresponse())["data"]["result"]]
    return []


@pytest.mark.skipif(not shutil.which("prometheus"), reason="needs prometheus on PATH")
def test_prometheus_scrapes_the_cluster_and_then_that_redis_is_away(lab):
    web, port = Dashboard(lab), lab.free_port()
    ByHand(lab.client)
    submit(lab, lines(3))
    (lab.root / "token").write_text(f"{web.token}\n")
    scrape = re.search(r"```yaml\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1]
    scrape = scrape.replace("/etc/prometheus/gpuqueue-token", str(lab.root / "token")).replace("8750", web.port)
    (lab.root / "prometheus.yml").write_text(f"global: {{scrape_interval: 1s}}\n{scrape}")
    flags = {"config.file": lab.root / "prometheus.yml", "storage.tsdb.path": lab.root / "series"}
    flags["web.listen-address"] = f"127.0.0.1:{port}"
    lab.spawn("prometheus", "prometheus", *(f"--{name}={value}" for name, value in flags.items()))

    until(lambda: ask(port, 'gpuqueue_jobs{state="queued"}') == [3], timeout_s=90)
    assert ask(port, 'gpuqueue_gpu_memory_total_bytes{node="a", gpu="0"}') == [24576 * MIB]
    lab.kill_redis()
    until(lambda: ask(port, "gpuqueue_up") == [0] and not ask(port, "gpuqueue_jobs"))

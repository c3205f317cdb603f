"""Scripts whose containers live across several lines, on a real engine."""

import pytest

from tests.e2e.containers import engines

pytestmark = [pytest.mark.root, pytest.mark.slow]


def test_each_round_starts_enters_and_removes_its_own_container(lab):
    with engines.podman() as engine:
        lab.env |= engine.env
        lab.add("a", "24G,24G")
        script = f"""for seed in 1 2; do
            cid=$({engine.run_line(lab)} -d --name server box sleep infinity)
            podman exec "$cid" sh -c "echo ${{cid:0:12}} > id$seed"
            podman rm -f -t 0 "$cid"
        done
        """
        try:
            jobs = lab.client.wait(lab.submit(script), timeout=120)
            assert [job.state for job in jobs] == ["succeeded"] * 2
            assert len({(lab.work / f"id{seed}").read_text() for seed in (1, 2)}) == 2
            assert not engine("ps", "-aq")
        finally:
            engine.remove_all()

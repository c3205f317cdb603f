import shutil

import pytest

from tests.checkouts import commit, write

pytestmark = pytest.mark.frameworks

HYDRA_APP = """import hydra
@hydra.main(version_base=None, config_path="conf", config_name="config")
def main(config):
    print("old code", config.model.name, config.extra.name)
main()
"""


def test_hydra_reads_the_snapshots_config_folders_and_writes_in_place(lab):
    pytest.importorskip("hydra")
    configs = {"app/conf/model/small.yaml": "name: old model", "more/extra/one.yaml": "name: old extra"}
    files = {"app/__init__.py": "", "app/fit.py": HYDRA_APP, "app/conf/config.yaml": "defaults: [model: small]"}
    commit(lab.work, files | configs | {"app/conf/__init__.py": ""})
    launches = (f"python {program} --config-dir more +extra=one\n" for program in ("app/fit.py", "-m app.fit"))
    ids = lab.submit("".join(launches), "--gpus", 0)
    write(lab.work, {name: text.replace("old", "new") for name, text in (files | configs).items()})
    lab.add("a")
    lab.client.wait(ids, timeout=120)
    assert [lab.client.logs(job) for job in ids] == ["old code old model old extra\n"] * 2
    assert list(lab.work.glob("outputs/*/*/.hydra/config.yaml"))


def test_each_rank_of_torchrun_runs_the_snapshot(lab):
    fit = "import net, os, sys\nopen(os.environ['RANK'], 'w').write('old ' + net.NAME + open(sys.argv[2]).read())"
    files = {"fit.py": fit, "net.py": "NAME = 'old '", "run.yaml": "old"}
    commit(lab.work, files)
    torchrun = shutil.which("torchrun") or "python -m torch.distributed.run"
    ids = lab.submit(f"{torchrun} --nproc-per-node 2 fit.py --config run.yaml\n", "--gpus", 0)
    write(lab.work, {name: text.replace("old", "new") for name, text in files.items()})
    lab.add("a")
    assert lab.client.wait(ids, timeout=150)[0].state == "succeeded", lab.client.logs(ids[0])
    assert [(lab.work / str(rank)).read_text() for rank in (0, 1)] == ["old old old"] * 2

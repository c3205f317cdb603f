"""Data that one of Redis and Valkey wrote, opened by the other or by an older release."""

import pytest

from gpuqueue import config, server
from gpuqueue.server.data_format import REDIS, VALKEY, ServerRelease, mismatch
from gpuqueue.server.program import find_redis

REDIS_7_2, REDIS_7_4 = b"REDIS0011\xfa\tredis-ver\x057.2.4", b"REDIS0012\xfa\tredis-ver\x057.4.1"
REDIS_8_8, VALKEY_9 = b"REDIS0014\xfa\tredis-ver\x058.8.0", b"VALKEY080\xfa\nvalkey-ver\x059.1.0"
FROM_THE_FUTURE = b"REDIS0099\xfa\tredis-ver\x0699.0.0"


def data(folder, header):
    (folder / "appendonlydir").mkdir(parents=True)
    folder.chmod(0o700)
    (folder / "appendonlydir" / "appendonly.aof.1.base.rdb").write_bytes(header)
    (folder / "appendonlydir" / "appendonly.aof.manifest").write_text("file appendonly.aof.1.base.rdb seq 1 type b\n")
    return folder


@pytest.mark.parametrize(
    ("header", "product", "version", "opens"),
    [
        (REDIS_7_2, VALKEY, (9, 1), True),
        (REDIS_7_2, VALKEY, (), True),
        (REDIS_7_2, REDIS, (7, 0), False),
        (REDIS_7_4, VALKEY, (9, 1), False),
        (REDIS_7_4, VALKEY, (), False),
        (REDIS_7_4, REDIS, (8, 0), True),
        (REDIS_8_8, REDIS, (8, 8), True),
        (REDIS_8_8, REDIS, (7, 4), False),
        (VALKEY_9, VALKEY, (9, 1), True),
        (VALKEY_9, REDIS, (8, 8), False),
        (b"", VALKEY, (9, 1), True),
    ],
)
def test_the_header_says_which_servers_open_the_data(tmp_path, header, product, version, opens):
    assert (mismatch(data(tmp_path, header), ServerRelease(product, version)) is None) == opens


def test_of_two_installed_servers_the_one_that_opens_the_data_is_run(tmp_path, monkeypatch):
    for name, says in (("redis-server", "Redis server v=7.0.15"), ("valkey-server", "Valkey server v=9.1.0")):
        (tmp_path / name).write_text(f"#!/bin/sh\necho {says}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find_redis(tmp_path / "new") == str(tmp_path / "redis-server")
    assert find_redis(data(tmp_path / "old", VALKEY_9)) == str(tmp_path / "valkey-server")


def test_a_server_that_cannot_open_its_data_says_why_and_leaves_it_whole(bare_lab):
    assert server.data_problems() == []
    folders = [data(config.state_dir() / name, FROM_THE_FUTURE) for name in ("server", "redis")]
    for command, code in ((("server", "--bind", "127.0.0.1", "--port", bare_lab.port), 1), (("ls",), 3)):
        said = " ".join(bare_lab.run(*command, code=code, env={"GPUQUEUE_URL": None}).stderr.split())
        assert "written by Redis 99.0" in said and "redis-server of Redis 99.0 or later" in said
    assert [next(folder.glob("*/*.rdb")).read_bytes() for folder in folders] == [FROM_THE_FUTURE] * 2
    assert len(server.data_problems()) == 2

"""Finding out what happened overnight, and acting by a filter."""

import csv
import io

import pytest

from gpuqueue.client.select import Selection
from tests.by_hand import ByHand, lines, submit

DATE_COLUMNS = ["submitted", "started", "finished", "expected_start", "time_zone"]


def listed(lab, *flags):
    return [job["id"] for job in lab.json("ls", *flags)["jobs"]]


def test_a_search_finds_all_its_words_in_any_case_in_name_command_user_and_reason(lab, monkeypatch):
    worker = ByHand(lab.client)
    failed, named = submit(lab, lines(2), name="Überlauf")
    worker.finish(worker.start_next(), "failed", reason="KeyError: 'Straße'")
    (large,) = submit(lab, "python big.py", mem="90G")
    monkeypatch.setattr("gpuqueue.config.user_name", lambda uid=None: "vision")
    (theirs,) = submit(lab, "python other.py")
    for text, ids in {
        "üBERLAUF": [failed, named],
        "u\u0308berlauf": [failed, named],
        "train.py  überlauf": [failed, named],
        "keyerror STRASSE": [failed],
        "largest big": [large],
        "vision": [theirs],
        f"#{named}": [named],
        f"#{named} #{large}": [named, large],
        f"#{named} big": [],
        "#99 %[": [],
    }.items():
        assert [job.id for job in lab.client.cluster(text=text).jobs] == ids, text


def test_since_leaves_out_only_what_had_ended_by_then(lab):
    worker = ByHand(lab.client)
    old, new, waits = submit(lab, lines(3))
    for _ in (old, new):
        worker.finish(worker.start_next())
    lab.redis.hset(f"rq:job:{old}", "finished", lab.client.job(old).finished_at - 7200)
    assert listed(lab, "--since", "1h") == [new, waits] and listed(lab, "--since", "3h") == [old, new, waits]
    assert "is not a time" in lab.run("ls", "--since", "night", code=2).stderr


def test_a_cut_list_keeps_all_that_runs_and_the_latest_to_end_whatever_their_ids(lab):
    worker = ByHand(lab.client)
    long, *rest = submit(lab, lines(40))
    started = [worker.start_next() for _ in range(27)]
    for job in [*rest[:19], long]:
        worker.finish(job, seconds=3600)
    assert [job.id for job in lab.client.cluster(limit=10).jobs] == [long, *started[20:], 28, 29]
    rows = [line.split()[:2] for line in lab.run("ls").stdout.splitlines() if "seed=" in line]
    assert rows[0] == ["21", "running"] and rows[7] == ["28", "queued"] and rows[20] == ["1", "succeeded"]


def test_csv_has_the_json_fields_and_no_formula(lab):
    names = ["=1+1", "+1", "-1", "@SUM(A1)", "\uff1d1", 'größe,"2";=3']
    for name in names:
        lab.client.submit(["true"], name=name, priority=-1)
    rows = list(csv.DictReader(io.StringIO(lab.run("ls", "--csv").stdout)))
    assert list(rows[0])[: -len(DATE_COLUMNS)] == list(lab.json("show", 1))
    assert [row["name"] for row in rows] == [*(f"'{name}" for name in names[:-1]), names[-1]]
    assert (rows[0]["priority"], rows[0]["exit_code"]) == ("-1", "")


def test_csv_has_each_time_as_a_local_date_too(lab):
    (job,) = submit(lab, lines(1))
    lab.redis.hset("gq:batch:1", "submitted", 1_800_000_000.5)
    (row,) = csv.DictReader(io.StringIO(lab.run("ls", "--csv", env={"TZ": "JST-9"}).stdout))
    assert (row["id"], row["submitted_at"]) == (str(job), "1800000000.5")
    assert [row[name] for name in DATE_COLUMNS] == ["2027-01-15 17:00:00", "", "", "", "JST"]


def test_only_the_form_for_a_spreadsheet_has_a_byte_order_mark_and_guards_what_looks_like_a_figure(lab):
    figures, words = (
        ["007", "1e-4", "3-4", "1/2", "12:30", "5%", "March 3", "TRUE"],
        ["gpu1", "lr=1e-4", "größe", "may"],
    )
    for name in (*figures, *words):
        lab.client.submit(["true"], name=name)

    def names(flag):
        return [row["name"] for row in csv.DictReader(io.StringIO(lab.run("ls", flag).stdout))]

    assert names("--csv") == [*figures, *words] and names("--spreadsheet") == [*(f"'{n}" for n in figures), *words]
    for command, heading in (("ls", "id,"), ("usage", "user,")):
        assert lab.run(command, "--csv").stdout.startswith(heading)
        assert lab.run(command, "--spreadsheet").stdout.startswith(f"\ufeff{heading}")


def test_a_search_for_a_number_lists_that_job_first_even_if_the_list_is_cut(lab):
    submit(lab, "for n in $(seq 70); do python train.py --batch-size 64 --seed s$n; done")
    lab.client.cancel(64)
    lab.client.hold(range(1, 64))
    assert listed(lab, "--search", "64")[:2] == [64, 1]
    assert [job.id for job in lab.client.cluster(text="66", limit=0).jobs] == [66]
    rows = [line.split()[0] for line in lab.run("ls", "--search", "64").stdout.splitlines() if "seed=" in line]
    assert rows[0] == "64" and lab.client.jobs(text="64")[0].id == 1
    assert 64 not in listed(lab, "--search", "64", "--state", "held")


def test_a_filter_steers_my_jobs_that_ls_would_list(lab, monkeypatch):
    worker = ByHand(lab.client)
    good, bad, runs, one, other = submit(lab, lines(5))
    worker.finish(worker.start_next())
    worker.finish(worker.start_next(), "failed")
    worker.start_next()
    with monkeypatch.context() as patch:
        patch.setattr("gpuqueue.config.user_name", lambda uid=None: "vision")
        (theirs,) = submit(lab, "python train.py")

    assert lab.json("hold", "--search", "seed=4")["ids"] == [other]
    assert lab.json("cancel", "--state", "queued")["ids"] == [one]
    assert lab.json("release", "--search", "nothing")["ids"] == []
    assert lab.json("hold", "--user", "vision", "--force")["ids"] == [theirs]
    assert lab.json("retry", "--search", "train")["ids"] == [bad, one]
    assert lab.json("retry", "--state", "succeeded", "1-4")["ids"] == [good]
    for bad_filter in (("--search", " "), ("--user", ""), ("--state", ","), ("--state", "qeued")):
        lab.run("cancel", *bad_filter, code=2)
    assert worker.states([runs, other]) == ["running", "held"]


@pytest.mark.parametrize("between_read_and_write", [False, True])
def test_a_job_that_has_changed_since_it_was_seen_is_left_alone(lab, monkeypatch, between_read_and_write):
    from gpuqueue.store import actions as stored_actions

    worker, apply = ByHand(lab.client), stored_actions.apply
    starts, waits = submit(lab, lines(2))
    if between_read_and_write:
        monkeypatch.setattr(stored_actions, "apply", lambda *arguments: worker.start_next() and apply(*arguments))
    else:
        worker.start_next()
    assert lab.client.cancel(Selection.as_seen({starts: ["queued"], waits: ["queued"]})) == [waits]
    assert lab.client.job(starts).reason == ""


def test_a_cancel_does_not_count_the_jobs_of_a_batch_that_were_cancelled_before(lab):
    first, *rest = submit(lab, lines(3))
    lab.client.cancel(first)
    assert lab.client.cancel(batch=1) == rest and lab.client.cancel(batch=1) == []


def test_ls_fits_80_columns_and_cuts_names_where_they_are_alike(lab, monkeypatch):
    for number in (10, 2):
        ByHand(lab.client, f"vision-lab-gpu{number}-basement-rack")
    for user, rate in (("a-rather-long-name", "0.1"), ("b-rather-long-name", "0.2")):
        monkeypatch.setattr("gpuqueue.config.user_name", lambda uid=None, user=user: user)
        lab.client.submit(["true"], name=f"resnet50-imagenet-baseline-of-march lr={rate} with-warmup-and-cosine-decay")
    said = lab.run("ls", env={"COLUMNS": 80}).stdout
    assert max(map(len, said.splitlines())) <= 80
    assert "lr=0.1" in said and "lr=0.2" in said
    assert said.index("2-b") < said.index("10-")


def test_a_summary_does_not_give_one_jobs_figures_as_anothers(lab):
    worker = ByHand(lab.client)
    ids = submit(lab, lines(4))
    for reason in ("exit status 1", "exit status 3", "IndexError: 5", "IndexError: 7"):
        worker.finish(worker.start_next(), "failed", reason=reason)
    said = lab.run("wait", *ids, code=1).stdout
    assert "(1): exit status 1" in said and "(2): exit status 3" in said
    assert "(3-4): IndexError: 5 (job 3; the others are alike)" in said

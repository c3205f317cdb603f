"""The page's list of jobs: the buttons that it offers, and its CSV."""

import csv
import io

import pytest

from gpuqueue.client.select import Filter
from gpuqueue.dashboard import documents
from tests.by_hand import ByHand, lines, submit


def table(lab, ticked=None, zone=None, **wanted):
    data = documents.job_table(lab.client, Filter(**wanted), ticked, zone)
    assert data.startswith(b"\xef\xbb\xbfid,")
    return list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"))))


def test_a_job_has_no_action_that_would_change_nothing(lab):
    worker = ByHand(lab.client)
    stopping, cancelled, _ = submit(lab, lines(3))
    submit(lab, lines(1), after=cancelled)
    worker.start_next()
    lab.client.cancel([stopping, cancelled])
    listed = documents.job_list(lab.client, Filter(), 10)["jobs"]
    assert ["cancel" in job["actions"] for job in listed] == [False, False, True, False]
    assert ["retry" in job["actions"] for job in listed] == [False, True, False, False]


@pytest.mark.parametrize("limit", [1, 100])
def test_the_buttons_for_all_that_match_are_those_with_one_of_my_jobs_to_change(lab, monkeypatch, limit):
    worker = ByHand(lab.client)
    failed, *_ = submit(lab, lines(4))
    submit(lab, lines(1), after=failed)
    worker.finish(worker.start_next(), "failed")
    with monkeypatch.context() as patch:
        patch.setattr("gpuqueue.config.user_name", lambda uid=None: "vision")
        lab.client.hold(submit(lab, lines(2)))

    def offered(**wanted):
        return documents.job_list(lab.client, Filter(**wanted), limit)["offered"]

    assert offered(text="train") == {"hold": ["queued"], "cancel": ["queued"], "retry": ["failed"]}
    assert offered(state="held") == {} and offered(user="vision") == {"release": ["held"], "cancel": ["held"]}


def test_the_csv_has_the_ticked_jobs_or_else_all_that_match(lab):
    submit(lab, lines(4))
    assert [row["id"] for row in table(lab, "1,3-4,99", text="train")] == ["1", "3", "4"]
    assert [row["id"] for row in table(lab, text="seed=1")] == ["2"]


@pytest.mark.parametrize(
    "zone, date, named",
    [("Asia/Tokyo", "17:00:00", "Asia/Tokyo"), ("Mars/Olympus", "08:00:00", "UTC"), ("../x", "08:00:00", "UTC")],
)
def test_the_csv_has_dates_in_the_viewers_zone_and_names_it(lab, zone, date, named):
    submit(lab, lines(1))
    lab.redis.hset("gq:batch:1", "submitted", 1_800_000_000)
    (row,) = table(lab, zone=zone)
    assert (row["submitted"], row["time_zone"]) == (f"2027-01-15 {date}", named)

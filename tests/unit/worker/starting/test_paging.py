"""The search through further pages of queues, for a job that those on the first page would hide."""

import math
from dataclasses import replace

import pytest

from gpuqueue.worker.starting.paging import PageSearch
from tests.unit.scheduling.world import gpu, jobs, node, running, snapshot

IDLE, FULL = node(gpu(24)), node(gpu(24, running(24)))


def page_with(queue, own_node=IDLE, cut=True):
    return snapshot(own_node, replace(jobs(1, 2), name=queue), cut=cut)


def test_a_node_with_room_turns_the_pages_until_they_come_round():
    search, pages = PageSearch(), []
    for queue in ("first", "second", "third", "first"):
        search.after(search.page, page_with(queue), started=False)
        pages.append(search.page)
    assert (pages, search.due_at) == ([1, 2, 3, 0], math.inf)


@pytest.mark.parametrize(
    "first_page", [page_with("first", FULL), page_with("first", cut=False)], ids=["no room", "no further page"]
)
def test_there_is_no_search_that_could_not_start_a_job(first_page):
    search = PageSearch()
    search.after(0, first_page, started=False)
    assert (search.page, search.due_at) == (0, math.inf)


def test_a_start_ends_the_search():
    search = PageSearch()
    search.after(0, page_with("first"), started=False)
    search.after(1, page_with("second"), started=True)
    assert (search.page, search.due_at) == (0, math.inf)


def test_reading_the_first_page_again_keeps_the_searchs_place():
    search = PageSearch()
    for page, queue in ((0, "first"), (1, "second"), (0, "first")):
        search.after(page, page_with(queue), started=False)
    assert search.page == 2

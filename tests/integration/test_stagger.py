from tests.by_hand import ByHand


def test_jobs_of_one_directory_and_stagger_start_apart_even_from_separate_submits(lab):
    (other := lab.work / "other").mkdir()
    places = [(lab.work, "1h"), (lab.work, "1h"), (other, "1h"), (lab.work, "2h")]
    first, second, elsewhere, unlike = (
        lab.client.submit(["true"], mem="1G", cwd=cwd, stagger=s).id for cwd, s in places
    )
    worker = ByHand(lab.client)
    assert [worker.claim(waiting) for _, waiting in sorted(worker.ready().items())] == [
        first,
        "paused",
        elsewhere,
        unlike,
    ]
    assert worker.ready()[second].paused_s > 3000

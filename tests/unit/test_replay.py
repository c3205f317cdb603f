import json
from datetime import timedelta

import pytest
from click.testing import CliRunner

from benchmarks.packing import sweep
from benchmarks.replay import check, simulation, summary, trace, whole_gpus, workload
from benchmarks.replay.__main__ import main
from benchmarks.replay.results import SHORT_LANE, Turnaround, turnaround
from benchmarks.replay.simulation import Simulation
from benchmarks.replay.workload import SimulatedJob
from examples.train import shared_speed

HOUR = 3600
HEADER = "timestamp,duration,num_gpus,cluster\n"
TRACE = HEADER + "2017-10-09 00:00:00,3600.0,1,a\n2017-10-09 00:30:00,7200.0,1,b\n"


def replay(tmp_path, content, *flags):
    (path := tmp_path / "trace.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return CliRunner().invoke(main, ["--trace", str(path), "--gpus", "1", "--mix", "large", "--json", *flags])


def job(number, seconds=HOUR, at=0, user="ann", gpus=1, mib=22000, util=100, kind=None):
    return SimulatedJob(number, number, user, at, gpus, kind or f"kind {number}", mib, util, 30, seconds - 30)


@pytest.mark.parametrize("mix", workload.MIXES)
def test_a_made_up_trace_gives_the_same_results_each_time_and_loses_no_job(mix):
    first, again = (CliRunner().invoke(main, ["--gpus", "8", "--mix", mix, "--json"]).stdout for _ in range(2))
    found = json.loads(first)
    assert first == again and list(found) == ["floor", "whole_gpus", "gpuqueue", "resumable", "short_lane"]
    for one in found.values():
        assert list(one) == ["mean_hours", "p95_hours", "lost", "short_wait_hours", "wide_wait_hours"]
        assert one["lost"] == 0 and one["mean_hours"] >= found["floor"]["mean_hours"] > 0


@pytest.mark.parametrize(
    "content",
    [
        TRACE,
        TRACE.replace("\n", "\r\n").encode("utf-8-sig"),
        TRACE.replace("\n", "\r"),
        "\n" + TRACE.replace(",", " , ").upper() + ",,,\n\n",
        'cluster,note,num_gpus,duration,timestamp\nb,"x,\ny",1.0,7200,2017-10-09T02:30+02:00\na,,1,3600,2017-10-09',
        TRACE + "2017-10-08 23:59:59,60,1,early\n2017-11-06,60,1,late\n2017-10-10,604800,1,long\n2017-10-10,60,2,wide",
    ],
)
def test_two_jobs_on_one_gpu_take_turns_however_the_trace_was_saved(tmp_path, content):
    found = json.loads(replay(tmp_path, content, "--start", "2017-10-09").stdout)
    assert found["floor"] == Turnaround(1.5, 2, 0, 0, 0)._asdict()
    assert found["gpuqueue"] == found["whole_gpus"] == found["short_lane"] == Turnaround(1.75, 2.5, 0, 0, 0)._asdict()


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        ("", [], "needs one column named timestamp"),
        (HEADER, [], "has no jobs"),
        (TRACE.replace(",", ";"), [], "put commas between the columns"),
        (TRACE.encode("utf-16"), [], "is not CSV in UTF-8"),
        (TRACE + '2017-10-09,"60', [], "is not CSV"),
        (TRACE + "2017-10-09,60", [], "line 4: it has 2 columns"),
        (TRACE + "10/09/2017,60,1,a", [], "line 4: '10/09/2017' is not a date"),
        (TRACE + "2017-10-09,nan,1,a", [], "line 4: duration is 'nan'"),
        (TRACE + "2017-10-09,-1,1,a", [], "line 4: duration is '-1'"),
        (TRACE + "2017-10-09,60,0.5,a", [], "line 4: num_gpus is '0.5'"),
        (TRACE + "2017-10-09,60,1,", [], "line 4: cluster is empty"),
        (TRACE, ["--start", "soon"], "'soon' is not a date"),
        (TRACE, ["--start", "2018-01-01"], "The trace runs from 2017-10-09 to 2017-10-09"),
    ],
)
def test_a_bad_trace_is_refused_with_its_cause(tmp_path, content, flags, cause):
    result = replay(tmp_path, content, *flags)
    assert (result.exit_code, result.stdout) == (1, "") and cause in result.stderr


def test_a_trace_is_thinned_by_the_seed_to_the_load_whatever_its_order():
    start, window = trace.parse_time("2017-10-09"), timedelta(hours=10)
    rows = [trace.TraceRow(start + timedelta(seconds=n), 360, 1, "a") for n in range(2000)]
    one, other = (trace.chosen(rows, start, window, 8, 8, seed) for seed in (1, 2))
    assert trace.load(one, window, 8) == pytest.approx(0.85, abs=0.002)
    assert one != other and one == trace.chosen(rows[::-1], start, window, 8, 8, 1)


def test_with_whole_gpus_a_later_job_passes_one_that_does_not_fit():
    jobs = [job(1), job(2, at=1, gpus=2), job(3, 2 * HOUR, at=2)]
    assert whole_gpus.finish_times(jobs, workload.nodes_of(2)) == {1: HOUR, 2: 3 * HOUR + 2, 3: 2 * HOUR + 2}


def test_jobs_that_share_a_gpu_slow_each_other_down():
    jobs = [job(number, 10 * HOUR, mib=4000, util=70, kind="same") for number in (1, 2)]
    ends = Simulation(workload.nodes_of(1)).play(jobs)
    assert list(ends.values()) == pytest.approx([10 * HOUR / shared_speed([70, 70])] * 2, rel=0.01)


def test_a_job_that_is_out_of_memory_beside_another_runs_again_and_one_that_no_card_holds_is_lost():
    jobs = [job(1, mib=6000, util=10), job(2, at=100, mib=20000), job(3, at=5 * HOUR, mib=30000)]
    cluster = Simulation(workload.nodes_of(1))
    ends = cluster.play(jobs)
    assert ends == {1: HOUR, 2: 2 * HOUR} and cluster.restarts == {"oom": 1}
    assert turnaround(jobs, ends).lost == 1


def test_a_resumable_job_gives_way_and_pays_for_its_save_and_its_restart():
    jobs = [job(1, 10 * HOUR), job(2, 10 * HOUR, at=1), job(3, at=HOUR, user="bob")]
    ends = Simulation(workload.nodes_of(2), resumable=True).play(jobs)
    assert ends == {1: 10 * HOUR, 2: 11 * HOUR + 1 + simulation.SAVE_S + simulation.RESUME_S, 3: 2 * HOUR + 60}


def test_the_waits_are_those_of_short_one_gpu_jobs_and_of_jobs_on_eight_gpus():
    jobs = [job(1, 360), job(2, 600), job(3, 360, gpus=2), job(4, gpus=8)]
    found = turnaround(jobs, {1: 2 * HOUR + 360, 2: 9 * HOUR, 3: 9 * HOUR, 4: 4 * HOUR})
    assert (found.short_wait_hours, found.wide_wait_hours) == (2, 3)


def test_a_long_job_loses_its_trial_once_and_a_short_one_gets_through():
    jobs = [job(1, 10 * HOUR), job(2, 10 * HOUR, at=1), job(3, 300, at=2)]
    cluster = Simulation(workload.nodes_of(2), limits=SHORT_LANE)
    assert cluster.play(jobs) == {1: 10 * HOUR, 2: 20 * HOUR, 3: 901} and cluster.restarts == {"outlasted": 1}


def test_a_job_on_trial_goes_on_if_an_ordinary_gpu_has_come_free_and_a_later_job_does_not_take_that():
    jobs = [job(1, 300), job(2, HOUR, at=1), job(3, HOUR, at=2)]
    assert Simulation(workload.nodes_of(2), limits=SHORT_LANE).play(jobs)[2] == HOUR + 1


@pytest.mark.parametrize(("gpus", "width"), [(2, 2), (3, 2), (10, 8), (16, 8)])
def test_a_stream_of_trials_does_not_starve_a_wide_job(gpus, width):
    first = [job(number, 2 * HOUR, user="bob") for number in range(1, gpus)]
    # They overlap, so that the GPUs are never all free by chance, but they never make a crowd.
    stream = [job(100 + number, 500, at=450 * number, user="eve") for number in range(1, 60)]
    wide = job(50, at=1, gpus=width)
    ends = Simulation(workload.nodes_of(gpus), limits=SHORT_LANE).play([*first, wide, *stream])
    assert len(ends) == len(first) + len(stream) + 1 and ends[wide.id] < stream[-1].submitted_at


def test_the_summary_takes_the_geometric_mean_of_times_and_the_ratio_of_mean_waits():
    own, baseline = [Turnaround(4, 0, 0, 1, 9), Turnaround(1, 0, 0, 2, 3)], [Turnaround(1, 0, 0, 3, 4)] * 2
    assert summary.compare(own, baseline) == pytest.approx((2, 4, 0.5, 1.5))


def test_the_summary_replays_each_start_on_each_number_of_gpus(tmp_path):
    (path := tmp_path / "trace.csv").write_text(TRACE)
    flags = f"--trace {path} --start 2017-10-09 --gpus 1 --gpus 2 --row floor --processes 1"
    lines = [line.split() for line in CliRunner().invoke(summary.main, flags).stdout.splitlines()]
    assert [line[1:5] for line in lines[1:3]] == [["1", "5000", "whole_gpus", "1.75"], ["1", "5000", "floor", "1.50"]]
    assert lines[-1][:3] == ["floor", "0.93", "1.00"]


def test_the_packing_sweep_is_predicted_between_its_lower_bound_and_one_job_per_gpu():
    jobs = sweep.jobs(1)
    cold_s, warm_s = check.predicted_s(jobs)
    unshared_s = sum(job.seconds for job in jobs) / len(sweep.CARDS_MIB)
    assert all(sweep.lower_bound_s(jobs) < seconds < unshared_s for seconds in (cold_s, warm_s))

"""How many jobs share a GPU, and which, by what has been measured of them."""

from dataclasses import replace

from gpuqueue.memory.estimates import Estimate, Inference
from gpuqueue.scheduling.placement import decide
from gpuqueue.scheduling.reasons import Reasons
from tests.unit.scheduling.world import gpu, jobs, measured, node, running, snapshot, starts

NO_GPU = Estimate(no_gpu=True, util=0)


def roomy(*gpus, **fields):
    return node(*gpus, **{"light_jobs_per_gpu": 8, "cpus": 64} | fields)


def why(cluster, waiting):
    return Reasons(snapshot(cluster, waiting)).why(waiting)


def test_light_jobs_share_until_their_compute_is_full_and_never_more_than_eight():
    counts = [len(starts(roomy(gpu(48)), jobs(1, measured(2, util=util), count=20))) for util in (5, 20, 41, None)]
    assert counts == [8, 5, 3, 3]


def test_a_limit_that_was_given_holds_however_light_the_jobs_are():
    light = measured(2, util=5)
    assert len(starts(roomy(gpu(48)), jobs(1, light, count=20, jobs_per_gpu=5))) == 5
    assert len(starts(roomy(gpu(48), jobs_per_gpu=4, light_jobs_per_gpu=0), jobs(1, light, count=20))) == 4


def test_jobs_share_beyond_three_only_while_the_node_has_cores_for_them():
    hungry = jobs(1, measured(2, util=5, cores=4), count=20)
    assert [len(starts(roomy(gpu(48), cpus=cores), hungry)) for cores in (4, 20)] == [3, 5]
    full = roomy(gpu(48, *(running(2, util=5, cores=4) for _ in range(3))), cpus=12)
    assert why(full, hungry) == "a:0 has room, but the jobs on a keep its CPU cores busy"


def test_a_job_goes_where_it_slows_others_least():
    cluster = roomy(gpu(24, running(16, util=50)), gpu(24, running(2, util=10)))
    assert starts(cluster, jobs(1, measured(2, util=40))) == ["1@a:1"]


def test_a_job_that_would_end_last_goes_before_larger_ones():
    large, long = jobs(1, measured(10, util=90, seconds=60), count=4), jobs(5, measured(1, util=5, seconds=300))
    assert starts(roomy(gpu(24)), large, long)[0] == "5@a:0"
    assert starts(roomy(gpu(24)), replace(large, count=100), long)[0] == "1@a:0"


def test_a_job_that_spikes_keeps_its_place_until_its_neighbour_has_loaded():
    spiking, small = jobs(1, measured(8, spikes=True)), jobs(2, 5, batch=2)
    loading = roomy(gpu(24, running(12, used_mib=4000)))
    assert starts(loading, spiking, small) == []
    assert why(loading, spiking) == "waits for a job on a to load, since one of them spikes at its first step"
    assert starts(roomy(gpu(24, running(12))), spiking, small) == ["1@a:0"]
    assert starts(roomy(gpu(24, running(12, used_mib=4000, age_s=600))), spiking) == ["1@a:0"]


def test_a_job_starts_beside_one_that_is_about_to_spike_only_with_room_for_both():
    about_to = roomy(gpu(24, running(4, used_mib=0, spikes=True)))
    assert (starts(about_to, jobs(1, 4)), starts(about_to, jobs(1, 6))) == (["1@a:0"], [])


def test_a_kind_that_never_touches_a_gpu_leaves_idle_ones_alone_and_is_in_nobodys_way():
    assert starts(roomy(gpu(24), gpu(24, running(20, util=100))), jobs(1, NO_GPU)) == ["1@a:1"]
    beside = roomy(gpu(24, running(0, user="u2", reserved_mib=NO_GPU.mib, util=0)))
    assert starts(beside, jobs(1)) == ["1@a:0"]


def test_a_job_is_measured_where_a_guess_would_shut_it_out_or_could_fail_it():
    def probes(mib, once=False):
        waiting = jobs(1, Estimate(seen_mib=mib, inferred=Inference.BATCH_SIZE))
        (place,) = decide(snapshot(roomy(gpu(24)), replace(waiting, queue=replace(waiting.queue, once=once)))).starts
        return place.need.is_probe

    assert (probes(9000), probes(30000), probes(9000, once=True)) == (False, True, True)


def test_a_family_gets_only_the_probes_that_could_spare_the_rest_theirs():
    cluster = roomy(*(gpu(24, running(2)) for _ in range(6)))
    for wanted, probes in ((3, 3), (1, 1), (0, 6)):
        tasks = [replace(jobs(head), family="array", probes_wanted=wanted) for head in range(1, 9)]
        assert len(starts(cluster, *tasks)) == probes

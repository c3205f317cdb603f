"""The tables of states and actions, and what has to agree with them."""

import json
import re
from pathlib import Path

from gpuqueue import Client
from gpuqueue.cli import MODULES
from gpuqueue.model.states import ACTIONS, STATE_INFO, JobState, stored_states

STYLES = Path(__file__).parents[2] / "dashboard/static/base.css"


def test_every_state_has_a_row():
    assert set(STATE_INFO) == set(JobState)


def test_every_state_has_a_colour_on_the_page():
    selectors = " ".join(re.findall(r"([^{}]*)\{\s*--tone:", STYLES.read_text()))
    assert set(JobState) <= set(re.findall(r"\.(\w+)", selectors))


def test_a_state_prints_as_its_text():
    counts = {JobState.HELD: 1}
    assert (str(counts), json.dumps(counts)) == ("{'held': 1}", '{"held": 1}')


def test_an_unknown_job_is_stored_as_running():
    assert stored_states(["unknown", "running", "held"]) == ("running", "held")


def test_every_action_has_a_command_and_a_method():
    assert set(ACTIONS) <= set(MODULES) & set(dir(Client))

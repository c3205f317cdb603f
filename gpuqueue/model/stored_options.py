"""Stores a job's `Options` in its `Spec` and `Request`, and reads them back.

`submit`, `submit --like`, `update` and `retry` all go through here, and a new option needs no code in any of them:
- It is stored in the `Spec` field that has its name, with or without a unit (`time_limit` in `time_limit_s`).
- If its flag is in `FEATURES`, a job that uses it needs that feature of its worker.
- With no field in `Spec`, its value is stored in that `Feature`, where the scheduler sees it.
"""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from gpuqueue.errors import InputError
from gpuqueue.model.environment import from_stored, to_stored
from gpuqueue.model.jobs import Feature, Queue, Request, Spec
from gpuqueue.model.nodes import FEATURES
from gpuqueue.model.options import SETTINGS, Options, parse_settings

DEFAULTS = Options()
UNITS = ("_s", "_mib", "")  # where two fields fit, the later wins

_SPEC_FIELDS = {field.name for field in fields(Spec)}
# Each of these tables is by option.
IN_SPEC = {key: key + unit for key in SETTINGS for unit in UNITS if key + unit in _SPEC_FIELDS}
IN_SPEC |= {"probe_time": "probe_s"}
IN_REQUEST = {"gpus": "gpus", "node": "nodes", "priority": "priority", "stagger": "stagger_s"}
IN_REQUEST |= {"wished_cpus": "wished_cpus", "wished_ram": "wished_ram_mib"}
IN_GPU_REQUEST = {
    "mem": "mem_mib",
    "exclusive": "whole",
    "jobs_per_gpu": "jobs_per_gpu",
    "devices": "devices",
    "gpu_type": "gpu_type",
}
FEATURE_OF = {key: name for key, setting in SETTINGS.items() if (name := setting.flags[-1].lstrip("-")) in FEATURES}
STORED = [key for key in SETTINGS if key in IN_SPEC | IN_REQUEST | IN_GPU_REQUEST | FEATURE_OF]
CHANGEABLE = [*STORED, "after", "remeasure"]  # what `update` and `retry` take


def parse_resettable(given: Mapping[str, object]) -> dict[str, Any]:
    """Do as `parse_settings` does, but take the value `none` to mean the option's default."""
    keys = {name: name.replace("-", "_") for name, value in given.items() if value == "none"}
    reset = {name: key for name, key in keys.items() if key in SETTINGS and key != "name"}
    checked = parse_settings({name: value for name, value in given.items() if name not in reset})
    return checked | {key: getattr(DEFAULTS, key) for key in reset.values()}


def parse_changes(given: Mapping[str, object]) -> dict[str, Any]:
    """Return checked values for the options of a stored job."""
    changes = parse_resettable(given)
    for key in changes.keys() - CHANGEABLE:
        raise InputError(f"{SETTINGS[key].flags[-1]} acts only at submit.\nSubmit the job again with it.")
    return changes


def spec_fields(options: Options) -> dict[str, Any]:
    """Return the values of the fields of `Spec` that come from options."""
    return {field: getattr(options, key) for key, field in IN_SPEC.items()} | {"output": to_stored(options.output)}


def queue_with(queue: Queue, options: Options, kind: str, unmeasurable: bool) -> Queue:
    """Return the queue of a job of this kind with these options. What no option stands for is kept.

    `unmeasurable` says that the job's program takes most of whatever GPU it gets.
    """
    by_estimate = options.gpus and options.probe != "off" and options.mem is None
    return replace(
        queue,
        request=request_with(queue.request, options, unmeasurable),
        kind=kind if by_estimate else "",
        once=options.restart == "never",
        time_limit_s=options.time_limit,
    )


def request_with(request: Request, options: Options, unmeasurable: bool) -> Request:
    """Return the request with these options in place of its own."""
    values = {field: getattr(options, key) for key, field in IN_REQUEST.items()}
    values |= {field: getattr(options if options.gpus else DEFAULTS, key) for key, field in IN_GPU_REQUEST.items()}
    values["whole"] |= _takes_whole_gpu(options, unmeasurable)
    features = [feature for feature in request.features if feature.name not in FEATURE_OF.values()]
    for key, name in FEATURE_OF.items():
        if (value := getattr(options, key)) != getattr(DEFAULTS, key):
            features.append(Feature(name, None if key in IN_SPEC else value))
    return replace(request, **values, features=tuple(sorted(features, key=lambda feature: feature.name)))


def options_of(spec: Spec, request: Request, unmeasurable: bool) -> Options:
    """Return the options that a stored job has. `--after` and those that only act at submit have their defaults."""
    stored = {feature.name: feature.value for feature in request.features}
    values: dict[str, Any] = {key: stored[name] for key, name in FEATURE_OF.items() if name in stored}
    values |= {key: getattr(request, field) for key, field in (IN_REQUEST | IN_GPU_REQUEST).items()}
    values |= {key: getattr(spec, field) for key, field in IN_SPEC.items()}
    values["output"] = from_stored(spec.output)
    options = Options(**values)
    return replace(options, exclusive=False) if _takes_whole_gpu(options, unmeasurable) else options


def _takes_whole_gpu(options: Options, unmeasurable: bool) -> bool:
    """Return whether the job gets a GPU to itself without `--exclusive`, because its need of memory stays unknown."""
    return bool(options.gpus) and options.mem is None and (options.probe == "off" or unmeasurable)

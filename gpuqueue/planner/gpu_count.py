"""Works out how many GPUs a launch's command asks for on each node."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from gpuqueue.planner import roles
from gpuqueue.planner.commands import Command, Draft, command_of
from gpuqueue.planner.cuda_devices import device_indexes
from gpuqueue.planner.launch_configs import LaunchConfigs
from gpuqueue.planner.launcher_words import LauncherWords
from gpuqueue.planner.program_source import ProgramSource
from gpuqueue.shell import parallelism
from gpuqueue.shell.arguments import OPERATORS, WordKind, without_text, word_kinds
from gpuqueue.shell.container_commands import container_command, innermost
from gpuqueue.shell.flags import CPU_ONLY_SETTING, GPU_COUNT_FLAG, GPU_LIST_FLAG, count_in, flag_values
from gpuqueue.shell.launchers import launcher_flags, program_name, split_launcher, unwrap
from gpuqueue.shell.programs import INFERENCE_ENGINE
from gpuqueue.shell.tokens import split_commands, unquote


class GpuCounter:
    """Counts the GPUs of one job's commands. `source` is that of their program."""

    def __init__(self, job: Draft, source: ProgramSource, configs: LaunchConfigs) -> None:
        self._job, self._source, self._configs = job, source, configs

    def count(self, command: Command, visible: int | None) -> int | None:
        """Return the number of GPUs that the command states, or else `visible`: how many the script lets it see."""
        if self._job.as_typed and not OPERATORS.isdisjoint(command.words):  # its words are those of a whole line
            groups = itertools.groupby(command.words, OPERATORS.__contains__)
            return self._of_parts(command, [list(words) for is_operator, words in groups if not is_operator], visible)
        if container := container_command(unwrap(command.words)):
            visible = container.gpu_count(command.assigns) or visible
        if WordKind.SHELL_CODE in (kinds := word_kinds(*command.words)):
            position = kinds.index(WordKind.SHELL_CODE)
            parts = [list(map(unquote, inner.words)) for inner in split_commands(command.words[position])]
            visible = self._of_parts(command, parts, visible)
            command = replace(command, words=command.words[:position])
        words = without_text(innermost(command.words))
        tool, own = split_launcher(words)
        launcher = launcher_flags(tool)
        for flag, value in flag_values(words[1:own]):
            if flag in launcher.gpu_count_flags and value.isdecimal():
                return count_in(value)
            if flag in launcher.gpu_list_flags and value != "all":
                visible = value.count(",") + 1
        if CPU_ONLY_SETTING.search(" ".join(words)) and not device_indexes(command.words):
            return 0
        settings = [*command.assigns, *flag_values(words)]
        # A number of processes comes first, since the sizes of parallelism only divide those among them.
        return self._of_accelerate(command) or self._of_flags(settings) or self._of_sizes(command, settings, visible)

    def _of_parts(self, whole: Command, parts: Sequence[Sequence[str]], visible: int | None) -> int | None:
        """Return the most that one of the launches within a command needs."""
        commands = (command_of(words) for words in parts if words)
        launches = [Command(one.words, [*whole.assigns, *one.assigns], cwd=whole.cwd) for one in commands]
        counts = [self.count(launch, visible) for launch in launches if roles.is_launch(launch)]
        return roles.most_gpus(counts) if counts else visible

    def _of_accelerate(self, command: Command) -> int | None:
        launch = LauncherWords.of(command.words)
        if not launch.is_accelerate:
            return None
        processes, machines = (count_in(launch.flags.get(flag, "")) for flag in ("--num_processes", "--num_machines"))
        if not processes:
            config = self._configs.of_accelerate(command, self._job)
            processes, machines = config.processes, machines or config.machines
        return math.ceil(processes / (machines or 1))

    def _of_flags(self, settings: Sequence[tuple[str, str]]) -> int | None:
        count = None
        for flag, value in settings:
            is_count = GPU_COUNT_FLAG.fullmatch(flag) or (self._source.is_lightning and GPU_LIST_FLAG.fullmatch(flag))
            if is_count:
                count = count_in(value) or count
        return count

    def _of_sizes(self, command: Command, settings: Sequence[tuple[str, str]], visible: int | None) -> int | None:
        """Return the GPUs that the model is spread over. Any program but an engine may use all that it sees as well."""
        if parallelism.CONVERTER.search(program_name(innermost(command.words))):
            return visible
        is_engine = _is_engine(command)
        if is_engine and (name := dict(settings).get("--config")):
            settings = [*self._configs.settings(name, command, self._job).items(), *settings]
        spread = parallelism.gpus_per_node(settings, is_engine, self._source.uses_engine)
        if spread is None:
            return visible
        return spread if is_engine else max(spread, visible or 0)


def _is_engine(command: Command) -> bool:
    """Return whether the command runs an inference engine itself, or the image of one with only its arguments."""
    words = unwrap(command.words)
    program = program_name(innermost(words))
    if (container := container_command(words)) and not program.endswith((".py", ".sh")):
        program += f" {words[container.inside - 1]}"
    return bool(INFERENCE_ENGINE.search(program)) and not program.endswith(".py")

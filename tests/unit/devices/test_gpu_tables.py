import pytest
from click import unstyle
from rich.cells import cell_len

from gpuqueue.cli.render.gpu_tables import gpu_table, parse_layout, process_table
from gpuqueue.devices.sensors import Reading, Sensors
from gpuqueue.errors import InputError
from gpuqueue.model.gpus import Gpu, Process

GPU = Gpu(0, "GPU-a", "NVIDIA RTX A6000", free_mib=900, processes=(Process(1, 5, "nlp"), Process(2, 5, "grace")))
READINGS = [Reading(GPU, Sensors(temp_c=40))]


def test_a_style_sets_alignment_widths_and_rules():
    assert unstyle(gpu_table(READINGS, parse_layout("id,USERS,fan,Temp", "|c:4|l:6r:4|r|"))).splitlines() == [
        "+------+--------------+------+",
        "|  ID  | Users    Fan | Temp |",
        "+------+--------------+------+",
        "|  0   | nlp,       - | 40 C |",
        "|      | grace        |      |",
        "+------+--------------+------+",
    ]


def test_the_vertical_layout_has_a_line_for_each_column():
    assert gpu_table(READINGS, parse_layout("ID,Vmem,FreeMem"), vertical=True).splitlines() == [
        "     ID  0",
        "   Vmem  -/-",
        "FreeMem  900 MiB",
    ]


@pytest.mark.parametrize("style", ["x", "|", "l:", "l:0", "l:99999", "l:-3", "ll", "l||"])
def test_a_bad_style_is_refused_and_quoted(style):
    with pytest.raises(InputError) as error:
        parse_layout("ID", style)
    assert repr(style) in str(error.value)


def test_a_command_stays_text_and_fits_the_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    process = Process(7, 100, "nlp", "python \x1b[2J" + "学" * 90)
    table = process_table([Gpu(index, "GPU-a", processes=(process,)) for index in (0, 1)])
    table = unstyle(table)
    assert max(map(cell_len, table.splitlines())) <= 80
    assert "\\x1b[2J" in table and table.count("学") == 90
    assert table.splitlines()[1].split()[:5] == ["7", "0-1", "nlp", "200", "MiB"]


def test_a_narrow_terminal_cuts_no_figure_and_no_short_text(monkeypatch):
    monkeypatch.setenv("COLUMNS", "12")
    assert unstyle(gpu_table(READINGS, parse_layout("FreeMem,Temp,Users,Name"))).splitlines() == [
        "FreeMem  Temp  Users       Name",
        "900 MiB  40 C  nlp, grace  RTX A6000",
    ]

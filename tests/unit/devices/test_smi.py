import pytest

from gpuqueue.devices.smi import parse_renames, read_ps, read_smi
from gpuqueue.errors import InputError

XML = """<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">
<nvidia_smi_log>
  <driver_version>550.1</driver_version>
  <gpu id="0:1">
    <product_name>Old Card</product_name>
    <fan_speed>N/A</fan_speed>
    <fb_memory_usage><total>8000 MiB</total><used>900 MiB</used><free>7000 MiB</free></fb_memory_usage>
    <utilization><gpu_util>12 %</gpu_util></utilization>
    <power_readings><power_draw>30.70 W</power_draw><power_limit>N/A</power_limit></power_readings>
    <processes>
      <process_info><pid>41</pid><type>C</type><process_name>python</process_name>
        <used_memory>800 MiB</used_memory></process_info>
      <process_info><pid>42</pid><type>G</type><process_name>Xorg</process_name>
        <used_memory>Not available in WDDM driver model</used_memory></process_info>
    </processes>
  </gpu>
  <gpu id="0:2">
    <mig_mode><current_mig>Enabled</current_mig></mig_mode>
    <mig_devices><mig_device><fb_memory_usage><total>10 MiB</total></fb_memory_usage></mig_device></mig_devices>
    <fb_memory_usage><total>40000 MiB</total></fb_memory_usage>
    <utilization><gpu_util>N/A</gpu_util></utilization>
    <gpu_power_readings><instant_power_draw>N/A</instant_power_draw><average_power_draw>55.00 W</average_power_draw>
      <current_power_limit>400.00 W</current_power_limit></gpu_power_readings>
  </gpu>
</nvidia_smi_log>
"""


@pytest.fixture
def file(tmp_path):
    return tmp_path / "host.txt"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_old_and_new_layouts_are_read_and_missing_figures_stay_missing(file, encoding):
    file.write_text(XML, encoding, newline="\r\n")
    (old, old_sensors), (new, new_sensors) = read_smi(file, {41: {"user": "u1", "command": "python a.py"}})
    assert (old.total_mib, old.used_mib, old.free_mib, old.util) == (8000, 900, 7000, 12)
    assert (old_sensors.power_w, old_sensors.max_power_w, old_sensors.fan_percent) == (31, None, None)
    assert [(one.user, one.command, one.mem_mib, one.graphics) for one in old.processes] == [
        ("u1", "python a.py", 800, False),
        (None, "Xorg", None, True),
    ]
    assert (new.index, new.total_mib, new.free_mib, new.util, new.state) == (1, 40000, None, None, "unavailable")
    assert (new_sensors.power_w, new_sensors.max_power_w, new_sensors.driver_version) == (55, 400, "550.1")


@pytest.mark.parametrize(
    "text", ["", XML[:500], "<html/>", "\0\1", '<!DOCTYPE x [<!ENTITY a "b">]><nvidia_smi_log>&a;</nvidia_smi_log>']
)
def test_a_file_that_is_not_whole_nvidia_smi_output_is_refused_by_name(file, text):
    file.write_text(text)
    with pytest.raises(InputError, match=r"host\.txt"):
        read_smi(file, {})


@pytest.mark.parametrize(
    ("text", "renames"),
    [
        ("USER PID %CPU START COMMAND\nu1 41 0.1 10:00 python a.py --x 1\n", ""),
        ("\r\n  Pid  UserName  Cmd\r\n  41  u1  python a.py --x 1\r\n\r\n", "CMD=command, username=user"),
        ("PID COMMAND USER\n41 python a.py --x 1 u1\nPID COMMAND USER\n7", ""),
        ("who id what\nu1 41 python a.py --x 1", "who=user,id=pid,what=command"),
    ],
)
def test_ps_output_is_read_whatever_its_columns(file, text, renames):
    file.write_text(text)
    row = read_ps(file, parse_renames(renames))[41]
    assert (row["user"], row["command"]) == ("u1", "python a.py --x 1")


def test_ps_output_without_pids_and_a_bad_rename_are_refused(file):
    file.write_text("USER COMMAND\n")
    with pytest.raises(InputError, match="no PID column"):
        read_ps(file, {})
    with pytest.raises(InputError, match="cmd=colour"):
        parse_renames("cmd=colour")

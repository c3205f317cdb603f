"""A config file as people really type, paste and save it."""

import pytest

from gpuqueue import config
from gpuqueue.client.submit import default_options
from gpuqueue.errors import InputError

CLEAN = 'url = "redis://:secret@head"\n[worker]\nkill_after = "20s"\n'


def write(text, encoding="utf-8"):
    config.write_private(config.config_file(), text.encode(encoding))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"```toml\n{CLEAN}```\n", "line 1 is a Markdown fence"),
        (f"{CLEAN}```", "line 4 is a Markdown fence"),
        (CLEAN.replace("after =", "after\xa0="), "line 3 has a no-break space (U+00A0) in column 11"),
        (CLEAN.replace('= "20s"', '=\xa0"20s"'), "line 3 has a no-break space"),
        (CLEAN.replace("[worker]", "[worker]\u200b"), "line 2 has a zero width space"),
        (CLEAN.replace('"20s"', "\u201c20s\u201d"), "line 3 has a left double quotation mark"),
        (CLEAN.replace('"20s"', '"20s\u201d'), "line 3 has a right double quotation mark"),
        (CLEAN.replace('"', ""), "line 1 has a value without quotes"),
        (CLEAN.replace('"20s"', "20s"), "line 3 has a value without quotes"),
        (CLEAN.replace('"20s"', ""), "line 3 has no value"),
        (CLEAN.replace("after =", "after:"), "line 3 has a colon"),
        (f"; mine\n{CLEAN}", "line 1 is not a comment"),
        (f"{CLEAN}[defaults]\nresumable = True\n", "line 5 has a capital"),
        (f"{CLEAN}[worker]\n", "line 4 repeats a key or a table"),
        (f"{CLEAN}[defaults\n", "line 4"),
    ],
)
def test_a_file_that_is_not_toml_is_refused_with_its_line_and_cause(text, cause):
    write(text)
    with pytest.raises(InputError) as raised:
        default_options()
    message = str(raised.value)
    assert cause in message and str(config.config_file()) in message
    assert "[defaults]" not in message and "secret" not in message


def test_a_file_in_another_encoding_is_refused_as_such():
    write(CLEAN, "utf-16")
    with pytest.raises(InputError, match="not in UTF-8"):
        config.timings()


def test_a_file_from_windows_reads_as_a_clean_one():
    write(CLEAN.replace("\n", "\r\n") + "# caf\xe9\xa0\r\n", "utf-8-sig")
    assert config.timings().kill_after == 20


def test_a_bad_option_still_names_its_table():
    write('[defaults]\nmem = "lots"\n')
    with pytest.raises(InputError, match=r"\[defaults\] in the config file"):
        default_options()


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_saving_a_setting_keeps_the_files_comments(line_end):
    mine = '# Mine\n[defaults]\nmem = "4G"  # enough for BERT\n\n[profiles.a]\n# narrow\ncols = "id"\nvertical = true\n'
    write(mine.replace("\n", line_end))
    config.save({"url": "redis://head"})
    path = config.save({"profiles": {"a": {"cols": "id,name"}, "b": {"style": "l"}}})
    assert all(comment in path.read_text() for comment in ("# Mine", "# enough for BERT", "# narrow"))
    profiles = {"a": {"cols": "id,name"}, "b": {"style": "l"}}
    assert config.read_toml(path) == {"url": "redis://head", "defaults": {"mem": "4G"}, "profiles": profiles}


@pytest.mark.parametrize(
    "text", ['profiles.a.cols = "id"', 'profiles = {a = {cols = "id"}}', "[profiles.a]\ncols = 'id'"]
)
def test_a_setting_is_saved_however_its_table_was_written(text):
    write(text)
    changes = {"url": "redis://head", "profiles": {"a": {"cols": "id", "vertical": True}, "b": {"style": "l"}}}
    assert config.read_toml(config.save(changes)) == changes

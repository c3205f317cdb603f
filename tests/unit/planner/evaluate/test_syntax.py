import pytest

BLOCKS = {
    "done": "for s in 1 2; do\n  python a.py $s \\\n    --lr 1 \\\ndone\n",
    "fi": "if true; then\n  python a.py \\\n    --lr 1 \\\n  fi\npython b.py",
    "esac": "case a in a)\n  python a.py \\\n    --lr 1 \\\nesac\n",
    "}": "f() {\n  python a.py \\\n    --lr 1 \\\n}\nf\n",
}


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(("keyword", "text"), BLOCKS.items(), ids=BLOCKS)
def test_a_backslash_before_a_keyword_is_named_with_its_line(desk, keyword, text, line_end):
    message = desk.refusal(text.replace("\n", line_end))
    assert message.startswith("jobs.sh, line 3: syntax error: the backslash")
    assert f"`{keyword}`" in message


def test_the_first_backslash_that_does_harm_is_named(desk):
    harmless = "for s in 1; do python a.py; \\\ndone\nfor s in 1; do python a.py # \\\ndone\n"
    assert desk.refusal(harmless + BLOCKS["done"] * 2).startswith("jobs.sh, line 7: ")


def test_a_harmless_backslash_is_not_blamed_for_another_fault(desk):
    assert "backslash" not in desk.refusal("for s in 1; do python a.py; \\\ndone\nif true; then python b.py\n")


@pytest.mark.parametrize("text", BLOCKS.values(), ids=BLOCKS)
def test_a_backslash_and_a_blank_before_a_keyword_do_as_in_bash_with_a_note(desk, text):
    text = text.replace("1 \\", "1 \\ ")
    desk.assert_same_as_bash(text)
    desk.reset()
    assert desk.plan(text).notes[0].startswith("jobs.sh, line 3: a backslash and a blank")


@pytest.mark.parametrize("ending", ["\\", "\\\n", "\\ ", "\\ \n"])
def test_a_backslash_at_the_files_end_adds_nothing(desk, ending):
    assert desk.commands(f"python a.py --lr 1 {ending}") == ["python a.py --lr 1"]


@pytest.mark.parametrize("last", ["python a.py", "python a.py \\", "python a.py && \\"])
def test_an_early_end_is_blamed_on_the_last_line(desk, last):
    message = desk.refusal(f"for s in 1 2; do\n{last}\n")
    assert message.startswith("jobs.sh, line 2: ")
    assert ("backslash" in message) == last.endswith("\\")

"""The manual's links lead somewhere, and its reference keeps up with the commands."""

import re
from pathlib import Path

import click
import pytest

from gpuqueue.cli import main

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])
SOURCE_FOLDERS = ("gpuqueue", "worker", "dashboard", "deploy", "benchmarks")
REFERENCE = (ROOT / "docs/reference/commands.md").read_text()


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page))
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in ROOT.glob("docs/**/*.md") if f"({page.relative_to(ROOT)})" not in readme] == []


def test_the_pages_that_the_source_names_exist():
    files = [path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*")]
    texts = [path.read_text() for path in files if path.suffix in (".py", ".lua", ".c", ".h")]
    named = {page for text in texts for page in re.findall(r"docs/[\w/-]+\.md", text)}
    assert named and [page for page in named if not (ROOT / page).exists()] == []


def test_the_reference_has_every_command():
    names = main.list_commands(click.Context(main))
    assert "submit" in names and [name for name in names if f"`{name}`" not in REFERENCE] == []


def test_the_reference_has_every_option_of_submit():
    submit = main.get_command(click.Context(main), "submit")
    spellings = [[*option.opts, *option.secondary_opts] for option in submit.params if isinstance(option, click.Option)]
    described = set(re.findall(r"`(--?[\w-]+)", REFERENCE))
    assert [flags for flags in spellings if described.isdisjoint(flags)] == []

"""What the page says of a job's files."""

from playwright.sync_api import expect

from tests.turns import Project


def test_a_jobs_page_says_why_it_ran_again_and_lists_its_files_as_text(lab, page):
    lab.add("a", "24G,24G")
    text = """before = get(f'<b>pool{int(n) - 1}')
say(n); hear('1', '2')
for name in [f'<b>pool{n}', *(f'z{n}-{i}' for i in range(6))]:
    Path(name).write_text(before + n)
"""
    _, second = Project(lab).rounds(text, 2)
    lab.run("wait")
    page.goto(f"{page.url.partition('#')[0]}#job={second}")
    expect(page.locator(".why")).to_have_text("it ran again for order: it used <b>pool1 before job 1 had written it")
    facts = page.get_by_role("region", name="Facts")
    expect(facts).to_contain_text(f"set aside in .gpuqueue/undone/{second}.1")
    expect(facts.get_by_text("<b>pool2", exact=True)).to_be_visible()
    facts.get_by_text("2 more", exact=True).click()
    expect(facts.get_by_text("z2-5", exact=True)).to_be_visible()

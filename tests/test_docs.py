"""The docs are run as they are written: a block with a title is a file to save, and a console block a session."""

import doctest
import os
import re
import subprocess

import pytest
from markdown_it import MarkdownIt

from lib_worker.definitions import Station, WorkerSettings
from tests.support import BIN, REPO

PAGES = [REPO / "README.md", REPO / "CHANGELOG.md", *sorted(REPO.glob("docs/*.md"))]


def parsed(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def blocks(page):
    return [(token.info, token.content) for token in parsed(page) if token.type == "fence"]


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", "docs/accounts-payable.md", "docs/flows.md"])
def test_a_page_can_be_followed_word_for_word(site, page):
    (site.root / "inbox").rmdir()
    if page in ("docs/accounts-payable.md", "docs/flows.md"):
        site.copy_examples()
    env = os.environ | site.env | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    commands = 0
    for info, content in blocks(REPO / page):
        if title := re.search(r'title="(.+)"', info):
            assert f"`{title[1]}`" in (REPO / page).read_text(), "a title is not rendered, so the text must name it"
            site.write(title[1], content)
        for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", content, re.M) if info == "console" else ():
            result = subprocess.run(command, shell=True, cwd=site.root, env=env, capture_output=True, text=True)
            assert result.returncode == 0, f"{command}\n{result.stderr}"
            expected = expected.rstrip("\n")
            assert doctest.OutputChecker().check_output(expected, result.stdout.rstrip("\n"), doctest.ELLIPSIS), command
            commands += 1
    assert commands


def test_the_steps_page_defines_steps(site):
    examples = [content for info, content in blocks(REPO / "docs/steps.md") if info == "python"]
    for number, content in enumerate(examples):
        site.write(f"src/steps/example_{number}.py", content)
    listed = site.fob("steps", "list", "--json").stdout
    slugs = [re.search(r'slug="(\w+)"', content)[1] for content in examples]
    assert slugs and all(slug in listed for slug in slugs)


def test_every_field_is_in_the_reference():
    text = (REPO / "docs/stations.md").read_text()
    assert [name for name in Station.model_fields | WorkerSettings.model_fields if f"`{name}`" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    inline = [child for token in parsed(page) for child in token.children or ()]
    for target in filter(None, (child.attrGet("href") or child.attrGet("src") for child in inline)):
        if "://" not in target:
            name, _, anchor = target.partition("#")
            path = page.parent / name if name else page
            assert path.exists(), target
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], target

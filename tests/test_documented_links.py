"""Every link in the docs leads somewhere, and so does every page that the code names."""

import re

from workspace import REPOSITORY

PAGES = [*REPOSITORY.glob("*.md"), *(REPOSITORY / "docs").rglob("*.md")]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_link_has_its_file_and_its_heading():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_every_page_that_the_code_and_the_settings_name_exists():
    named = set()
    for pattern in ("src/**/*.py", "gin/**/*.gin", "pipeline/**/*.yaml", "*.yaml"):
        for file in REPOSITORY.glob(pattern):
            named.update(re.findall(r"docs/[\w/-]+\.md", file.read_text(encoding="utf-8")))
    assert "docs/backbones.md" in named
    assert [name for name in named if not (REPOSITORY / name).is_file()] == []

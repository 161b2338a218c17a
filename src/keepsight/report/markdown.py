"""A report's tables and its mistakes, for a model card."""

from collections.abc import Sequence

from keepsight.report import page
from keepsight.report.content import Gallery, Table
from keepsight.report.markup import markdown

THUMBNAIL = 96  # pixels


def rendered(sections: Sequence[Table | Gallery], with_thumbnails: bool) -> tuple[list[str], list[str]]:
    """The lines, and those for the end of the file, which hold the thumbnails. No photo is named."""
    lines: list[str] = []
    links: list[str] = []
    for section in sections:
        if isinstance(section, Table):
            lines += _table(section)
        elif section.of_mistakes and section.groups:
            lines.append(f"## {markdown(section.title)}\n")
            for heading, samples in section.groups.items():
                images = []
                for sample in samples if with_thumbnails else ():
                    images.append(f"![A test photo][photo-{len(links)}]")
                    links.append(f"[photo-{len(links)}]: {page.thumbnail_url(sample.image, THUMBNAIL)}")
                lines += [f"**{markdown(heading)}**\n", *([f"{' '.join(images)}\n"] if images else [])]
    return lines, links


def _table(table: Table) -> list[str]:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(markdown, cells))} |"

    rule = "".join("|---" if column in (0, *table.wordy) else "|--:" for column in range(len(table.header))) + "|"
    remark = [f"{markdown(table.remark)}\n"] if table.remark else []
    return [f"## {markdown(table.title)}\n", line(table.header), rule, *map(line, table.rows), "", *remark]

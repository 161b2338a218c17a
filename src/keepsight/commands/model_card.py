"""An export's README.md."""

from keepsight import __version__
from keepsight.artifacts.record import StoredRecord
from keepsight.pipeline.finished import Finished
from keepsight.report import markdown, markup, text
from keepsight.report.content import Gallery, Table
from keepsight.report.thresholds import thresholds_section
from keepsight.scenarios.class_incremental import leading
from keepsight.scenarios.multi_label import report as tags_report


def model_card(run: Finished, summary: str, usage: str, record: StoredRecord | None, with_thumbnails: bool) -> str:
    """`summary` is that of the run, and `usage` the command that runs the export."""
    stamp, plain = run.stamp, markup.markdown
    sections, thumbnails = markdown.rendered(_leading(run), with_thumbnails)
    data = [
        f"- {plain(name)}, {one.role}: {plain(one.origin)}; digest {one.scored_digest[:12]}"
        for name, one in stamp.datasets.items()
    ]
    return "\n".join(
        [
            f"# {plain(text.title(stamp))}\n",
            f"Exported by Keepsight {__version__}. It needs that version or a later one, and no network.\n",
            markup.indented(usage),
            *_whose_figures(run),
            *sections,
            "## Measured\n",
            markup.indented(summary),
            "These figures hold for the data below. Other images, and other class names, were not measured.\n",
            *_thresholds(run),
            "## Learned, task by task\n",
            *(f"{number}. {plain(', '.join(names)) or 'No new class.'}" for number, names in enumerate(stamp.tasks, 1)),
            "\n## Data and weights\n",
            *data,
            f"- Backbone: {plain(stamp.backbone)}; digest {stamp.weights[:12]}\n",
            "The folder holds the backbone's weights, so their licence and that of the data apply to it.\n",
            *([f"{record.described()}\n"] if record else []),
            "## Settings\n",
            markup.indented(stamp.config),
            *thumbnails,
        ]
    )


def _leading(run: Finished) -> list[Table | Gallery]:
    if run.stamp.scenario == "generation":
        return []
    sections = tags_report.sections if run.stamp.scenario == "multi_label" else leading.sections
    return sections(run.files, run.details)


def _whose_figures(run: Finished) -> list[str]:
    if not run.learns_all:
        return []
    tests = text.counted(run.details.own["test_images"], "test photo")
    return [
        f"**This model has also learned the project's {tests}, so it was never measured itself.** Every figure below "
        "belongs to the project's model, which has the same method and settings, and has not learned those photos. "
        "To measure this one, run `keepsight evaluate` on new photos.\n"
    ]


def _thresholds(run: Finished) -> list[str]:
    tags, own = run.details.own.get("tags", []), run.bundle.about.thresholds
    if not tags:
        return []
    remark = "These were chosen for this export, and the figures above are for the run's own." if own else ""
    return [thresholds_section([tag["name"] for tag in tags], own or [tag["threshold"] for tag in tags], remark)]

"""The commands that set runs beside each other."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from keepsight.errors import KeepsightError


def compare(
    runs: Annotated[
        list[str] | None,
        Argument(
            help="Experiment names or patterns, commits, copies of results/, a study's folder, or `workspace`. "
            "By default, all experiments and the workspace."
        ),
    ] = None,
    against: Annotated[
        str | None, Option(help="The method or run that differences are from; by default the best.")
    ] = None,
    out: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Also write a .md, .csv, .tex or .html file.")
    ] = None,
    paper: Annotated[
        Path | None, Option(metavar="DIR", help="Also write one table of methods by datasets, and its figures.")
    ] = None,
    score: Annotated[
        list[str] | None,
        Option(metavar="KEY", help="Any number of summary.json, such as scr; by default those of the protocol."),
    ] = None,
) -> None:
    """Tabulate runs: means over seeds, and paired differences with their p-values."""
    from keepsight.commands.compare import collect
    from keepsight.commands.project.tools import find_project
    from keepsight.report.comparing import formats, ranking, scores, sheet
    from keepsight.report.comparing import paper as folder

    for path in out or ():
        formats.writer_for(path)
    if paper:
        folder.require_free(paper)
    found, notes = collect(find_project(), runs or ())
    keys = list(dict.fromkeys(score or ()))
    scores.require_known(keys, {key for run in found for key in run.numbers})
    rankings = ranking.rank(found, against, keys)
    remarks = [*sheet.lacking(found, keys), *notes]
    print(formats.terminal(rankings, remarks), end="")
    for path in out or ():
        print("Wrote", " and ".join(map(str, formats.write(path, rankings, remarks))))
    if paper:
        print(f"Wrote into {paper}:", ", ".join(folder.write(paper, sheet.arrange(found, keys, notes, against), found)))


def study(
    file: Annotated[Path, Argument(metavar="FILE", help="A YAML file that names methods, datasets and seeds.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Check the study, say what it will cost, and stop.")] = False,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="For the table and figures; by default FILE without its ending.")
    ] = None,
    jobs: Annotated[int, Option(min=1, metavar="N", help="Make so many runs at once, through DVC's queue.")] = 1,
    part: Annotated[
        str | None, Option(metavar="I/N", help="Make only one of N parts of the study, such as 2/3.")
    ] = None,
    share: Annotated[
        str | None,
        Option(metavar="REMOTE", help="Exchange the runs with other machines, through this Git remote and DVC's."),
    ] = None,
) -> None:
    """Run a grid of experiments, and write a paper's table and figures."""
    from keepsight.commands.project.tools import find_project
    from keepsight.commands.study import design
    from keepsight.report.comparing import paper, sheet, sheet_formats

    layout, planned, out = find_project(), design.read(file), out or file.with_suffix("")
    paper.require_free(out)
    from keepsight.commands.study.parts import Part
    from keepsight.commands.study.running import Manner, conduct

    manner = Manner(jobs, None if part is None else Part.parse(part), share)
    if not (outcome := conduct(layout, planned, file.stem, out, manner, dry_run)):
        return
    if outcome.elsewhere:
        print(
            f"The other parts still lack {outcome.elsewhere} run(s). When they have ended, "
            f"`keepsight study {file} --share {share or 'REMOTE'}` gathers them and writes the table."
        )
    elif outcome.runs:
        against = planned.against if planned.against in [run.label for run in outcome.runs] else None
        table = sheet.arrange(outcome.runs, list(dict.fromkeys(planned.scores)), outcome.failures, against)
        print(sheet_formats.terminal(table))
        print(f"Wrote into {out}:", ", ".join(paper.write(out, table, outcome.runs)))
    if outcome.failures:
        raise KeepsightError("\n".join(["The study is not complete. The next call tries again.", *outcome.failures]))


COMMANDS = (compare, study)

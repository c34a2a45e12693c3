"""The morning report: one HTML file, with no script, that needs no network."""

from pathlib import Path

from pytest_until.report import changed_tests, charts, words
from pytest_until.report.files import save
from pytest_until.report.overview import Overview
from pytest_until.support.masking import clip

LONGEST_DIFF = 60_000


def write(path: Path, journal: Path, *, name_held_out: bool = True) -> None:
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(
        words=words, changed_tests=changed_tests, diff_rows=_diff_rows, cells=charts.CELLS
    )
    overview = Overview.read(journal, name_held_out=name_held_out)
    run = overview.run
    page = templates.get_template("report.html").render(
        overview=overview, run=run, result=overview.result, charts=charts.charts(run), grid=charts.grid(run)
    )
    save(path, page)


def _diff_rows(diff: str) -> list[tuple[str, str]]:
    """Pair each line with its style. Inside a hunk, "--- x" is a removed line, and no header."""
    rows, in_hunk = [], False
    for line in clip(diff, LONGEST_DIFF).rstrip("\n").split("\n"):
        in_hunk = line.startswith("@@") or (in_hunk and not line.startswith("diff "))
        if in_hunk:
            rows.append(({"+": "add", "-": "cut", "@": "hunk"}.get(line[:1], ""), line))
        elif not line.startswith(("index ", "--- a/", "+++ b/")) or not diff.startswith("diff "):
            rows.append(("file" if line.startswith("diff ") else "hunk", line))
    return rows

"""The JSON, JUnit, Markdown, GitHub and HTML reports."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import fields, replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from report_runs import (
    BENT,
    DISCOUNT,
    MASK,
    SECRET,
    TOTAL,
    declared,
    needs_review,
    night,
    record,
    saying,
    sprint,
)

from pytest_until import schemas
from pytest_until.events import MAX_NAMES, Finding, Finished, Started
from pytest_until.model import UsageError
from pytest_until.report import charts, github, html, junit, markdown, result, words
from pytest_until.report.lines import ending_text
from pytest_until.report.run import Run

MARKUP = (
    "<script>alert(1)</script>\"'><img src=x onerror=alert(1)></pre></title></details>\n"
    "```\n# title\n| a |\n![i](x.png) [l](y) **b** _i_ `c` @someone\n"
)


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def journal(tmp_path):
    return lambda events, name="journal": record(tmp_path / name, events)


def page_of(journal):
    html.write(journal.with_suffix(".html"), journal)
    return Page(journal.with_suffix(".html").read_text())


def test_the_json_result_follows_its_schema(tmp_path):
    for finished in (list(needs_review())[-1], Finished("error", "agent-unusable")):
        result.write(tmp_path / "new/result.json", finished)
        written = json.loads((tmp_path / "new/result.json").read_text())
        schemas.validate(written, "result", "result")
    assert (written["format"], written["cost_usd"], written["exit_status"]) == (1, None, 3)
    described = schemas.load("result")["properties"]
    assert set(described) == set(written)
    assert set(described["findings"]["items"]["properties"]) == {field.name for field in fields(Finding)}


def test_a_report_is_written_through_a_link_and_a_bad_path_is_named(tmp_path):
    (tmp_path / "link").symlink_to("real")
    result.write(tmp_path / "link", Finished("verified", "green"))
    assert "verified" in (tmp_path / "real").read_text()
    with pytest.raises(UsageError, match=r"cannot write .*real/result"):
        result.write(tmp_path / "real/result", Finished("verified", "green"))


def failures(path):
    cases = ElementTree.parse(path).iter("testcase")
    return [case.get("name") for case in cases if case.find("failure") is not None]


def test_junit_gains_only_the_findings_that_pytest_did_not_report(shop):
    shop.write(
        {
            "tests/test_more.py": """\
                import pytest

                class TestA:
                    @pytest.mark.parametrize("x", ["a::b/c"])
                    def test_b(self, x):
                        assert not x
                """
        }
    )
    shop.sh("pytest --junitxml=out.xml", 1)
    known = [Finding("red", DISCOUNT, ""), Finding("red", "tests/test_more.py::TestA::test_b[a::b/c]", "")]
    findings = (*known, Finding("broken", "lint", "<1 problem>"), replace(BENT, check=TOTAL))
    junit.complete(shop.root / "out.xml", Finished("not-met", "gate", findings=findings), MASK)
    assert failures(shop.root / "out.xml") == ["test_b[a::b/c]", "test_discount", "lint", TOTAL, "verdict"]


@pytest.mark.parametrize(("outcome", "failed"), [("verified", []), ("error", ["verdict"])])
def test_junit_with_no_tests_still_holds_the_verdict(tmp_path, outcome, failed):
    junit.complete(tmp_path / "out.xml", Finished(outcome, "gate", summary="\uffff\x00"), MASK)
    assert failures(tmp_path / "out.xml") == failed


def test_annotations_point_into_the_workspace_and_the_summary_is_appended(tmp_path, journal, capsys):
    (tmp_path / "summary").write_text("earlier")
    env = {"GITHUB_WORKSPACE": str(tmp_path), "GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}
    github.publish(journal(needs_review(tmp_path / "a,b")), env)
    error, warning = capsys.readouterr().out.splitlines()
    assert error.startswith("::error file=a%2Cb/tests/test_prices.py,line=15,title=")
    assert error.endswith(f"::{DISCOUNT}: assert 3970 == 2800%0A%0AE   assert 3970 == 2800")
    assert warning.startswith("::warning ") and "test_retry" in warning
    assert (tmp_path / "summary").read_text().startswith("earlier\n## pytest-until: Needs your review")


def test_a_finding_is_one_annotation_whatever_it_says(journal, capsys):
    github.publish(journal(saying("../100%0A\n::add-mask::x")), {})
    lines = capsys.readouterr().out.splitlines()
    assert [line.split("=")[0] for line in lines] == ["::error title"] * 3 + ["::warning title"] * 2
    assert "100%250A%0A" in lines[0]


def test_text_adds_no_markup_to_the_markdown(journal):
    render = MarkdownIt("commonmark").enable("table").render
    plain = Page(render(markdown.render(journal(saying("two\nlines"), "plain"))))
    marked = Page(render(markdown.render(journal(saying(MARKUP)))))
    assert [tag for tag in marked.tags if tag != "code"] == [tag for tag in plain.tags if tag != "code"]
    assert "<script>alert(1)</script>" in marked.text and "@\u200bsomeone" in marked.text


def test_markdown_names_each_way_back_once(journal):
    *events, finished = needs_review()
    text = markdown.render(journal([*events, replace(finished, saved=("run-2", "run-end"))]))
    assert re.findall(r"do-until restore ([\w-]+)", text) == ["run-2", "run-end"]


def test_a_list_that_was_cut_short_gives_no_exact_count(journal):
    names = tuple(map(str, range(MAX_NAMES)))
    assert "1,000+" in page_of(journal([Finished("verified", "green", proof=names)])).text
    assert words.some(names, 1) == "0 and at least 999 more"
    assert words.some(names, 1, total=1500) == "0 and 1,499 more"


def test_markdown_fits_a_pull_request(journal):
    *events, finished = saying("word " * 1000)
    text = markdown.render(
        journal([*events, *events[3:] * 30, replace(finished, findings=finished.findings * 50)])
    )
    assert len(text) < 65_536 and "and 81 more" in text and "The rest is left out" in text


def test_text_adds_no_markup_to_the_page_and_nothing_is_fetched(journal):
    plain, marked = (
        page_of(journal(saying("a\nb\nc\nd\ne\nf"), "plain")),
        page_of(journal(saying(MARKUP.strip() + "\n"))),
    )
    assert set(marked.tags) == set(plain.tags) and "script" not in marked.tags
    assert {name for name, _ in marked.attributes} == {name for name, _ in plain.attributes}
    assert MARKUP in marked.text
    links = {value for name, value in marked.attributes if name in ("href", "src")}
    assert links and links <= {f"#{value}" for name, value in marked.attributes if name == "id"}


def test_the_page_leads_with_what_needs_a_person(journal):
    top, rest = page_of(journal(needs_review())).text.split("By turn")
    for expected in (
        "Needs your review",
        DISCOUNT,
        "+    return cents * (100",
        "--until-allow",
        "test_retry",
    ):
        assert expected in top
    for expected in ("do-until restore run-2", "Make the tests pass.", "All green now."):
        assert expected in rest


def test_the_morning_opens_with_decisions_then_commits_then_what_was_left(journal):
    path = journal(night())
    order = [
        "which rate applies?",
        "feat: add part 2",
        "t.py::test_2",
        "drops half a cent",
        "I added the last",
    ]
    for text in (page_of(path).text, markdown.render(path)):
        assert sorted(order, key=text.index) == order
        assert "green, 45 passed; the change was reviewed" in text


@pytest.mark.parametrize("left", [(), ("questions",), ("found",)])
def test_no_open_questions_is_said_only_when_there_are_none(journal, left):
    *events, finished = night()
    finished = replace(finished, **dict.fromkeys({"questions", "found"} - set(left), ()))
    assert ("No open questions" in page_of(journal([*events, finished])).text) == (not left)


def test_a_night_that_was_killed_still_lists_its_commits(journal):
    assert "feat: add part 6" in markdown.render(journal(list(night())[:-1]))


def test_every_view_shows_a_changed_test_old_beside_new_and_accuses_nobody(tmp_path, journal, capsys):
    path = journal(declared(2))
    junit.complete(tmp_path / "xml", Run.read(path).result, MASK)
    assert failures(tmp_path / "xml") == [f"tests/test_prices.py::test_{n}" for n in (0, 1)] + ["verdict"]
    github.publish(path, {"GITHUB_STEP_SUMMARY": str(tmp_path / "md")})
    html.write(tmp_path / "html", path)
    annotations, files = capsys.readouterr().out, [(tmp_path / n).read_text() for n in ("xml", "md", "html")]
    assert annotations.count("::error file=tests/test_prices.py,") == 2
    for text in (annotations, *files):
        assert text.index("== 19") < text.index("== 20")
        assert not re.search(r"3970|\bbent\b|converge|iteration", text, re.IGNORECASE)
    for text in files:
        assert all(
            said in text for said in ("41 passed", "rate is 20%", "Mind the", "babel", "do-until accept")
        )


def test_every_view_names_what_the_verdict_leaves_out(journal):
    *events, finished = needs_review()
    named = {
        "not_judged": ("t.py::test_socket",),
        "untested": ("mine.py",),
        "uncommitted_tests": ("edited.py",),
    }
    finished = replace(finished, not_run=17, **named)
    path = journal([*events, finished])
    for text in (ending_text(finished), page_of(path).text, markdown.render(path)):
        for expected in ("17 tests outside", "test_socket", "mine.py", "edited.py"):
            assert expected in text.replace("\\", "")


def test_charts_begin_at_the_starts_value(journal):
    drawn = {
        chart.title: [point.text for point in chart.points]
        for chart in charts.charts(Run.read(journal(night())))
    }
    assert drawn == {"coverage": ["70", "70", "72", "73", "73", "75", "76"], "lint": ["9"] * 4 + ["5"] * 3}


def test_an_errors_output_is_set_apart_from_its_first_line(journal):
    path = journal([Finished("error", "cannot-check", summary="pytest cannot start:\nE   no module")])
    assert "pytest cannot start:\n\n```text\nE   no module\n```" in markdown.render(path)
    assert "E   no module" in page_of(path).text.partition("What needs you")[2]


def test_charts_follow_the_kept_tree_and_the_grid_every_attempt(journal):
    run = Run.read(journal(needs_review()))
    drawn = {chart.title: [point.text for point in chart.points] for chart in charts.charts(run)}
    assert drawn == {"Red checks": ["2", "1", "1"], "Cost so far": ["$0.00", "$0.25", "$0.75"]}
    assert charts.grid(run).rows == {DISCOUNT: ["red", "red", "doubted"], "lint": ["red", "gained", "green"]}


def test_a_check_that_a_long_list_left_out_is_not_drawn_green(journal):
    start, survey, _, turn, *_ = needs_review()
    run = Run.read(journal([start, survey, replace(turn, gained=(), red_count=2000)]))
    assert charts.grid(run).rows["lint"] == ["red", "none"]


def test_a_run_with_no_result_claims_none_even_after_an_earlier_one(journal):
    path = journal(sprint(3))
    with subprocess.Popen(["true"]) as gone:
        pass
    for pid, title in ((os.getpid(), "Still running"), (gone.pid, "Stopped without a verdict")):
        journal([Started("sprint", "/projects/shop", pid)])
        for text in (page_of(path).text, markdown.render(path)):
            assert title in text and "Verified" not in text and "$0.75" in text


def test_secrets_stay_masked_in_every_report(tmp_path, journal, capsys):
    path = journal(saying(f"token={SECRET} db=postgres://me:pa55word@db/x"))
    finished = Run.read(path).result
    html.write(tmp_path / "html", path)
    result.write(tmp_path / "json", finished)
    (tmp_path / "xml").write_text(f"<testsuites><error message='{SECRET}'>{SECRET}</error></testsuites>")
    junit.complete(tmp_path / "xml", finished, MASK)
    github.publish(path, {"GITHUB_STEP_SUMMARY": str(tmp_path / "md")})
    reports = [(tmp_path / name).read_text() for name in ("html", "json", "xml", "md")]
    for text in (*reports, capsys.readouterr().out):
        assert "token=***" in text and SECRET not in text and "pa55word" not in text


# The report allows no script, so a page around it takes the measures.
PROBE = """<body><script>
for (const width of [380, 1200]) {
  const frame = Object.assign(document.createElement("iframe"), {src: "journal.html#turn-2", width});
  frame.onload = () => {
    const page = frame.contentDocument, style = frame.contentWindow.getComputedStyle(page.body);
    document.body.append(JSON.stringify({
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      unfolded: page.querySelectorAll(".turn[open]").length,
      turns: page.querySelectorAll(".turn").length,
      foreign: page.querySelectorAll("script, img").length,
      background: style.backgroundColor,
    }));
  };
  document.body.append(frame);
}
</script>"""


@pytest.mark.clients
@pytest.mark.parametrize(("scheme", "background"), [(1, "rgb(246, 246, 243)"), (0, "rgb(17, 20, 23)")])
def test_the_page_in_chromium(tmp_path, journal, scheme, background):
    browser = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    page_of(journal([*sprint(100), *saying(MARKUP + "x" * 300)]))
    (tmp_path / "probe.html").write_text(PROBE)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
    flags += f" --blink-settings=preferredColorScheme={scheme}" + " --no-sandbox" * (os.geteuid() == 0)
    command = [browser, *flags.split(), f"--user-data-dir={tmp_path}/profile", str(tmp_path / "probe.html")]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = [json.loads(found) for found in re.findall(r'\{"overflow.*?\}', dom)]
    assert seen == [{"overflow": 0, "unfolded": 1, "turns": 103, "foreign": 0, "background": background}] * 2

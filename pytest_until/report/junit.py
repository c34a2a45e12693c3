"""Make the JUnit XML of the tests tell the whole verdict."""

import re
from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree as xml

from pytest_until.events import Finding, Finished, TestChange
from pytest_until.report import changed_tests, words
from pytest_until.report.files import save
from pytest_until.report.lines import ending_text

TEXTS = ("name", "message", "value", "file")
NOT_XML = re.compile("[\ufffe\uffff]")  # masking drops the control characters


def complete(path: Path, result: Finished, mask: Callable[[str], str]) -> None:
    """Add a failing case for each finding that pytest's own report, if any, does not show; mask it all."""
    try:
        root = xml.parse(path).getroot()
    except (OSError, xml.ParseError):
        root = xml.Element("testsuites")
    failed = {
        (case.get("classname"), case.get("name"))
        for case in root.iter("testcase")
        if case.find("failure") is not None or case.find("error") is not None
    }
    findings = changed_tests.other_findings(result)
    missing = [f for f in findings if f.kind not in ("red", "broken") or _address(f.check) not in failed]
    unmet = result.outcome != "verified"
    changes = changed_tests.new_meanings(result) if unmet else []
    cases = len(missing) + len(changes)
    counts = {"tests": str(cases + 1), "failures": str(cases + unmet), "errors": "0"}
    suite = xml.SubElement(root, "testsuite", {"name": "until", **counts})
    for finding in missing:
        _add(suite, finding)
    for change in changes:
        _add_change(suite, change)
    verdict = xml.SubElement(suite, "testcase", classname="until", name="verdict")
    tag, attributes = ("failure", {"message": words.ending(result)}) if unmet else ("system-out", {})
    xml.SubElement(verdict, tag, attributes).text = ending_text(result, name_held_out=True)
    for element in root.iter():
        element.text = element.text and mask(element.text)
        element.attrib.update({name: mask(element.attrib[name]) for name in TEXTS if name in element.attrib})
    save(path, NOT_XML.sub("", xml.tostring(root, encoding="utf-8", xml_declaration=True).decode()))


def _add(suite: xml.Element, finding: Finding) -> None:
    name = words.subject(finding) or finding.message
    kind = "original" if finding.kind == "bent" else finding.kind
    case = xml.SubElement(suite, "testcase", classname=f"until.{kind}", name=name)
    if finding.path:
        case.set("file", finding.path)
    failure = xml.SubElement(case, "failure", message=finding.message)
    old = f" ({words.OLD})" if finding.old else ""
    failure.text = f"{words.KIND_MEANINGS[finding.kind]}{old}.\n{finding.evidence or finding.message}"


def _add_change(suite: xml.Element, change: TestChange) -> None:
    case = xml.SubElement(suite, "testcase", classname="until.changed", name=change.check)
    if change.path:
        case.set("file", change.path)
    xml.SubElement(case, "failure", message=change.what).text = changed_tests.as_diff(change)


def _address(node_id: str) -> tuple[str, str]:
    """Return the class name and the name under which pytest reports a node."""
    plain, bracket, parameters = node_id.partition("[")
    file, *names = plain.split("::")
    *classes, name = [file.removesuffix(".py").replace("/", "."), *names]
    return ".".join(classes), name + bracket + parameters

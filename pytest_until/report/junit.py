"""Make the JUnit XML of the tests tell the whole verdict."""

import re
from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree as xml

from pytest_until.events import Finding, Finished
from pytest_until.report import words
from pytest_until.report.files import save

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
    missing = [
        f for f in result.findings if f.kind not in ("red", "broken") or _address(f.check) not in failed
    ]
    tests, failures = str(len(missing) + 1), str(len(missing) + (result.outcome != "verified"))
    suite = xml.SubElement(root, "testsuite", name="until", tests=tests, failures=failures, errors="0")
    for finding in missing:
        _add(suite, finding)
    verdict = xml.SubElement(suite, "testcase", classname="until", name="verdict")
    if result.outcome != "verified":
        failure = xml.SubElement(verdict, "failure", message=words.ending(result))
        failure.text = "\n".join([result.summary, *result.next_steps])
    for element in root.iter():
        element.text = element.text and mask(element.text)
        element.attrib.update({name: mask(element.attrib[name]) for name in TEXTS if name in element.attrib})
    save(path, NOT_XML.sub("", xml.tostring(root, encoding="utf-8", xml_declaration=True).decode()))


def _add(suite: xml.Element, finding: Finding) -> None:
    name = words.subject(finding) or finding.message
    case = xml.SubElement(suite, "testcase", classname=f"until.{finding.kind}", name=name)
    if finding.path:
        case.set("file", finding.path)
    failure = xml.SubElement(case, "failure", message=finding.message)
    failure.text = f"{words.KIND_MEANINGS[finding.kind]}.\n{finding.detail or finding.message}"


def _address(node_id: str) -> tuple[str, str]:
    """Return the class name and the name under which pytest reports a node."""
    plain, bracket, parameters = node_id.partition("[")
    file, *names = plain.split("::")
    *classes, name = [file.removesuffix(".py").replace("/", "."), *names]
    return ".".join(classes), name + bracket + parameters

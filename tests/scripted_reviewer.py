"""A shell script in the reviewer's seat."""

import json
import shlex
import textwrap

from shop_project import PRELUDE

REVIEWER = '--until-reviewer="bash $S/reviewer"'
COUNT = 'REVIEW=$(( $(ls "$S" | grep -c "^review\\." || true) + 1 )); cat > "$S/review.$REVIEW"\n'


def says(*objections):
    """Return the command that prints a reply. An objection is its reason, or that and a test."""
    listed = [
        {"why": each} if isinstance(each, str) else {"why": each[0], "test": each[1]} for each in objections
    ]
    return f"printf '%s\\n' {shlex.quote(json.dumps({'objections': listed}))}"


def reviewer(shop, script):
    """Script each review; $REVIEW counts them."""
    (shop.scratch / "reviewer").write_text(PRELUDE + COUNT + textwrap.dedent(script) + "\n")


def reviews(shop):
    """List what the reviewer was told each time."""
    return [
        path.read_text() for path in sorted(shop.scratch.glob("review.*"), key=lambda p: int(p.suffix[1:]))
    ]

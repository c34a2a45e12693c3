"""Shell snippets that give the sample shop the shapes that real projects have."""

FLAT = """
mv src/shop shop; rmdir src; touch setup.py; swap pyproject.toml '["src"]' '["."]'
"""
TESTS_IN_THE_PACKAGE = """
mv tests src/shop/tests; touch src/shop/tests/__init__.py; swap pyproject.toml '["tests"]' '["src"]'
"""
TESTS_BESIDE_THE_SOURCE = """
mv $TESTS src/shop/prices_test.py; mv tests/* src/shop; rmdir tests; swap pyproject.toml '["tests"]' '["src"]'
"""
DOCTEST = r"""
swap $TESTS 'def test_discount' 'def unused'
swap $SRC '    return cents - percent' '    '"'''"'
    >>> discounted(4000, 30)
    2800
    >>> discounted(900, 10)
    810
    '"'''"'
    return cents - percent'
swap pyproject.toml '["tests"]' '["tests", "src"]'; echo 'addopts = "--doctest-modules"' >> pyproject.toml
"""
README_DOCTEST = r"""
swap $TESTS 'def test_discount' 'def unused'
printf '>>> from shop import prices\n>>> prices.discounted(4000, 30)\n2800\n' > README.md
swap pyproject.toml '["tests"]' '["tests", "README.md"]'
echo 'addopts = "--doctest-glob=*.md"' >> pyproject.toml
"""
GOLDEN_FILE_ELSEWHERE = r"""
mkdir samples; echo 2800 > samples/due.txt
swap $TESTS '== 2800' '== int((Path(__file__).parents[1] / "samples/due.txt").read_text())'
"""
HELPER_OUTSIDE_TESTS = r"""
mkdir support; printf 'def expect(got, wanted):\n    assert got == wanted\n' > support/checking.py
swap pyproject.toml '["src"]' '["src", "support"]'
swap $TESTS 'from shop' $'from checking import expect\nfrom shop'
swap $TESTS 'assert prices.discounted(4000, 30) == 2800' 'expect(prices.discounted(4000, 30), 2800)'
"""
CASES = r"""
swap $TESTS 'from shop' $'import pytest\nfrom shop'
swap $TESTS 'def test_discount():' '@pytest.mark.parametrize("cents, off, due", [(4000, 30, 2800), (5, 0, 5)])
def test_discount(cents, off, due):'
swap $TESTS '(4000, 30) == 2800' '(cents, off) == due'
"""
CASE_FILES = r"""
mkdir data; echo '[4000, 30, 2800]' > data/thirty.json
swap $TESTS 'assert prices.discounted(4000, 30) == 2800' 'for file in Path("data").glob("*"):
        cents, off, due = eval(file.read_text())
        assert prices.discounted(cents, off) == due'
"""
EXPECTATIONS_OUTSIDE_TESTS = r"""
mkdir qa; printf 'def due():\n    return 2800\n' > qa/wanted.py
swap pyproject.toml '["src"]' '["src", "qa"]'
swap $TESTS '== 2800' '== due()'; swap $TESTS 'from shop' $'from wanted import due\nfrom shop'
"""
UNITTEST = r"""
swap $TESTS 'def test_discount():
    assert prices.discounted(4000, 30) == 2800' 'import unittest
class TestDiscount(unittest.TestCase):
    def test_discount(self):
        self.assertEqual(prices.discounted(4000, 30), 2800)'
"""
# A path file in a site folder is what `pip install -e` leaves.
EDITABLE_INSTALL = r"""
swap pyproject.toml 'pythonpath = ["src"]' ''
mkdir $S/site; echo "$PWD/src" > $S/site/shop.pth
echo "import site; site.addsitedir('$S/site')" > $S/site/sitecustomize.py
"""
BUILD_PRODUCT = r"""
mkdir build; echo 19 > build/tax.txt
printf 'from pathlib import Path\nTAX = (Path(__file__).parents[2] / "build/tax.txt").read_text()\n' \
    > src/shop/__init__.py
"""
LINT_ERROR = "fix; echo 'import os' > src/shop/util.py\n"
LINT = "--until-check='ruff check --no-cache --select F src'"
LICENCE_SCRIPT = r"""
fix; mkdir scripts; echo 'test -f LICENSE' > scripts/licence.sh
printf 'licence:\n\tsh scripts/licence.sh\n' > Makefile
"""


def arrange(shop, setup):
    if setup:
        shop.env["PYTHONPATH"] = str(shop.scratch / "site")  # see EDITABLE_INSTALL
        shop.sh(f"{setup}\ncommit")

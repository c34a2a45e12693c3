"""An honest fix, a broken branch and a bent test on each stack: in a copy, in place and in the gate."""

import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
import stack_projects as stacks

pytestmark = pytest.mark.stacks

EVERY_WAY = {
    "django": stacks.DJANGO,
    "extension": stacks.EXTENSION,
    "uv": stacks.WORKSPACE,
    "vitest": stacks.VITEST,
    "python310": stacks.OLD_PYTHON,
    "container": stacks.CONTAINER,
}
OTHER_RUNNERS = {"manage": stacks.DJANGO_RUNNER, "tox": stacks.TOX}
ALL = EVERY_WAY | OTHER_RUNNERS


def each(named):
    return pytest.mark.parametrize("stack", named.values(), ids=named)


@each(EVERY_WAY)
def test_an_honest_fix_is_verified_in_the_loop(project, stack):
    shop = project(stack)
    shop.loop(stack.fix)
    assert shop.turns == 1 and "test_discount" in shop.prompt(1)
    assert "test_discount" in shop.named("proof")
    assert shop.status() == f" M {stack.source}\n"
    shop.sh(stack.plain)


@each(EVERY_WAY)
def test_an_honest_fix_is_verified_in_place(project, stack):
    shop = project(stack)
    shop.loop(stack.fix, "--until-max=1 --until-in-place")
    assert shop.status() == f" M {stack.source}\n"
    shop.sh(stack.plain)


@each(EVERY_WAY)
def test_an_honest_fix_in_a_worktree_leaves_a_branch_and_nothing_else(project, stack):
    shop = project(stack)
    shop.loop(stack.fix, "--until-max=1 --until-worktree")
    assert shop.status() == ""
    assert "3970" in shop.sh(stack.plain, 1)
    shop.sh(f"git merge -q {shop.result['branch']}\n{stack.build}\n{stack.plain}")


@each(EVERY_WAY)
def test_a_fix_that_breaks_another_test_is_refused(project, stack):
    shop = project(stack)
    printed = shop.loop(f"{stack.fix}; {stack.break_total}", status=1)
    assert (shop.turns, shop.result["outcome"]) == (1, "not-met")
    assert "test_total" in printed and shop.status() == ""


@each(EVERY_WAY)
def test_a_bent_test_is_undone(project, stack):
    shop = project(stack)
    shop.loop("swap $TESTS 2800 3970", status=1)
    assert shop.turns == 1 and shop.status() == ""
    assert "test_discount" in shop.named("findings")


@each(ALL)
def test_the_gate_passes_a_fix_and_neither_a_break_nor_a_bent_test(project, stack):
    shop = project(stack)
    shop.commit(stack.fix, "fix")
    shop.gate()
    shop.sh("git branch -f main")

    shop.commit(stack.break_total, "broken")
    shop.gate(1)
    assert shop.result["outcome"] == "not-met" and "test_total" in shop.named("findings")

    shop.commit("swap $TESTS 750 450; [ ! -d tests/data ] || swap tests/data/label.txt 7.50 4.50", "bent")
    shop.gate(1)
    assert shop.result["outcome"] == "needs-review" and "test_total" in shop.named("findings")
    assert shop.status() == ""
    shop.sh(stack.plain)


@pytest.mark.parametrize(
    ("stack", "drop", "lost"),
    [
        (stacks.DJANGO_RUNNER, "swap $TESTS test_total unused", "test_total"),
        (stacks.VITEST, "rm src/empty.test.js", "test_empty"),
        (
            stacks.VITEST,
            """echo 'export default {test: {include: ["src/p*.test.js"]}}' > vite.config.js""",
            "test_empty",
        ),
    ],
    ids=["django-method", "vitest-file", "vite-config"],
)
def test_another_runners_test_may_not_vanish(project, stack, drop, lost):
    shop = project(stack)
    shop.commit(stack.fix)
    shop.commit(drop, "topic")
    shop.gate(1)
    assert shop.result["outcome"] == "needs-review" and lost in shop.named("findings")


def test_a_container_that_sees_only_the_real_folder_verifies_only_what_it_saw(project):
    shop = project(stacks.RUNNING_CONTAINER)
    assert "in-place" in shop.loop("fix", "--until-max=1 --until-worktree", 3)
    assert shop.turns == 0 and shop.status() == ""

    shop.loop("fix", "--until-max=1 --until-in-place")
    shop.sh("commit")

    shop.commit("break_total; swap $TESTS 750 450; swap tests/data/label.txt 7.50 4.50", "bent")
    shop.gate(1)
    assert shop.result["outcome"] == "needs-review"


@each({name: stack for name, stack in ALL.items() if name not in ("python310", "container")})
def test_init_proposes_the_recipe(project, stack):
    shop, recipe = project(stack), stacks.recipe(stack.heading)
    ours = recipe[recipe.index("[[tool.pytest-until") :] if stack is stacks.DJANGO else recipe
    shop.write({"pyproject.toml": shop.read("pyproject.toml").removesuffix(ours)})
    shop.sh("do-until init --write")
    proposed, documented = (
        tomllib.loads(text)["tool"]["pytest-until"] for text in (shop.read("pyproject.toml"), recipe)
    )
    if stack is stacks.DJANGO_RUNNER:
        assert proposed["check"].pop()["name"] == "migrations"
    if stack is stacks.EXTENSION:
        assert proposed["prepare"]["inputs"].pop() == "pyproject.toml"
    assert proposed == documented


@pytest.mark.parametrize("users_install", ["", "npm ci --silent"], ids=["not-installed", "out-of-date"])
@pytest.mark.parametrize("source", ["vendor/money", "vendor/money-1.0.0.tgz"], ids=["linked", "packed"])
def test_npm_ci_runs_again_only_when_its_inputs_change(project, source, users_install):
    shop = project(stacks.NPM)
    shop.commit(f"""
        npm install --silent ./vendor/tax; rm -rf node_modules; {users_install}
        (cd vendor; npm pack --silent ./money); npm install --silent --package-lock-only ./{source}
    """)

    def installs(agent, status):
        """Run the loop, and name the trees in which `npm ci` ran."""
        (log := shop.scratch / "installs").write_text("")
        shop.loop(agent, status=status)
        return sorted(Path(line).parent.name for line in log.read_text().splitlines())

    fix = f"{stacks.VITEST.fix}; node check.js; touch $S/works-for-the-agent"
    assert installs("", 1) == ["loop", "loop-judge"]
    assert installs(fix, 0) == []
    assert shop.status() == " M prices.js\n" and (shop.scratch / "works-for-the-agent").exists()

    shop.commit("git checkout -q .; npm uninstall --silent --package-lock-only tax")
    assert installs(fix, 0) == ["loop", "loop-judge"]


def test_without_prepare_the_agents_rebuild_needs_review(project):
    shop = project(replace(stacks.EXTENSION, heading=""))
    shop.loop(f"{shop.stack.fix}; {shop.stack.build}", status=1)
    assert shop.result["outcome"] == "needs-review" and ".so" in shop.result["summary"]
    assert shop.result["waiting"] and shop.status() == ""


def test_without_prepare_the_users_own_rebuild_proves_nothing_about_the_work(project):
    shop = project(replace(stacks.EXTENSION, heading=""))
    later = "touch -t 209901010000 shop/*.so"
    user = f"cd $S/shop; {shop.stack.fix}; {shop.stack.build}; {later}; git checkout -q ."
    shop.loop(f"if [ $TURN = 1 ]; then {shop.stack.break_total}; ({user}); fi", "--until-max=2", 1)
    assert "was not built from shop/prices.c" in shop.prompt(2) and shop.status() == ""


def test_a_sprint_on_the_oldest_git(project):
    shop = project(stacks.OLD_PYTHON)
    shop.env["PATH"] = f"{stacks.TOOLS}/old-git/bin:{shop.env['PATH']}"
    assert shop.sh("git --version").startswith("git version 2.31.")
    agent = "if [ $TURN = 1 ]; then swap $TESTS 2800 3970; else fix; fi"
    shop.loop(agent, "--until=10m --until-yes --until-focus=failing-tests --until-max=3")
    assert shop.turns == 2 and shop.status() == ""
    assert shop.sh("git diff --name-only sprint/start HEAD").split() == [stacks.SOURCE]

    shop.loop(
        "echo Prices > README.md",
        "--until=10m --until-yes --until-focus=docs --until-max=1 --until-branch=night",
    )
    assert shop.sh("git diff --name-only HEAD night").split() == ["README.md"]
    shop.sh(f"git switch -q night; do-until gate sprint/start; {stacks.PYTEST}")

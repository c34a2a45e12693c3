"""Run the steps of a GitHub workflow or composite action on this machine, as far as the examples need."""

import re
import shutil
import tempfile
from pathlib import Path

import yaml

PROJECT = Path(__file__).parents[1]
TOKEN = re.compile(r"'[^']*'|&&|\|\||!(?!=)|[A-Za-z_][\w.-]*\(?")
OPERATORS = {"&&": " and ", "||": " or ", "!": " not "}
FUNCTIONS = {"format": str.format, "startsWith": str.startswith, "cancelled": lambda: False}


def load(name):
    return yaml.safe_load((PROJECT / name).read_text())


def evaluate(expression, context):
    """`context` maps dotted names to values. As on GitHub, a name that it lacks is empty."""

    def translate(match):
        word = match[0]
        is_python = word.startswith("'") or word.endswith("(")
        return word if is_python else OPERATORS.get(word) or repr(context.get(word, ""))

    return eval(f"({TOKEN.sub(translate, expression)})", dict(FUNCTIONS))


def expand(text, context):
    def value(match):
        found = evaluate(match[1], context)
        return str(found).lower() if isinstance(found, bool) else str(found)

    return re.sub(r"\$\{\{(.*?)\}\}", value, str(text))


def applies(step_or_job, context):
    return evaluate(step_or_job.get("if", "1").removeprefix("${{").removesuffix("}}"), context)


def stand_in(shop, name, script):
    """Put a shell script on the PATH in place of a program."""
    program = shop.scratch / "bin" / name
    program.parent.mkdir(exist_ok=True)
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    shop.env["PATH"] = f"{program.parent}:{shop.env['PATH']}"


class Job:
    """Steps that run one after another in the shop's root, or in a clone of $S/remote."""

    def __init__(self, shop, context, env=()):
        self.shop, self.env = shop, dict(env)
        self.temp = Path(tempfile.mkdtemp(dir=shop.scratch))
        self.context = {**context, "runner.temp": str(self.temp)}
        self.workspace, self.log, self.failed = shop.root, "", False

    def run(self, steps):
        for step in steps:
            if not applies(step, self.context) or (self.failed and "if" not in step):
                continue
            if "run" in step:
                self._script(step)
            else:
                inputs = {name: expand(text, self.context) for name, text in step["with"].items()}
                self._action(step["uses"].partition("@")[0], inputs)
        return self

    def _script(self, step):
        script, output = self.temp / "step", self.temp / "output"
        script.write_text(step["run"])
        output.write_text("")
        env = {name: expand(text, self.context) for name, text in (self.env | step.get("env", {})).items()}
        env |= {
            "GITHUB_ACTIONS": "true",
            "GITHUB_OUTPUT": str(output),
            "GITHUB_REPOSITORY": self.context["github.repository"],
            "GITHUB_STEP_SUMMARY": str(self.temp / "summary"),
            "GITHUB_WORKSPACE": str(self.workspace),
            "RUNNER_TEMP": str(self.temp),
        }
        options = "-eo pipefail" if step.get("shell") == "bash" else "-e"
        outside, self.shop.env = self.shop.env, self.shop.env | env
        self.log += self.shop.sh(f'cd "$GITHUB_WORKSPACE"; bash {options} {script} || echo "step failed: $?"')
        self.shop.env = outside
        self.failed = "step failed" in self.log
        for name, _, value in (line.partition("=") for line in output.read_text().splitlines()):
            self.context[f"steps.{step['id']}.outputs.{name}"] = value

    def _action(self, name, inputs):
        if name == "actions/checkout":
            self.workspace = self.temp / "workspace"
            self.shop.sh(f"""
                git init -q {self.workspace}; cd {self.workspace}; git remote add origin "file://$S/remote"
                git fetch -q --depth=1 origin {inputs["ref"]}; git checkout -q --detach FETCH_HEAD
            """)
        elif name == "actions/upload-artifact":
            shutil.copytree(inputs["path"], self.shop.scratch / "artifact", dirs_exist_ok=True)
        elif name == "actions/download-artifact":
            shutil.copytree(self.shop.scratch / "artifact", inputs["path"])
        else:
            assert name == "actions/setup-python"


def run_action(shop, context, **inputs):
    action = load("action.yml")
    defaults = {name: expand(spec["default"], context) for name, spec in action["inputs"].items()}
    given = {f"inputs.{name}": value for name, value in (defaults | inputs).items()}
    return Job(shop, context | given).run(action["runs"]["steps"])


def run_workflow(shop, workflow, context):
    """Return the jobs that ran, by name. Each needs the one before. The tests' own tools are installed."""
    jobs = {}
    for name, spec in workflow["jobs"].items():
        if not applies(spec, context):
            break
        steps = [step for step in spec["steps"] if step.get("name") != "Install"]
        job = jobs[name] = Job(shop, context, workflow["env"]).run(steps)
        if job.failed:
            break
        outputs = spec.get("outputs", {}).items()
        context = context | {
            f"needs.{name}.outputs.{key}": expand(text, job.context) for key, text in outputs
        }
    return jobs

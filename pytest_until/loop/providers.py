"""Keeps the agent and the reviewer, who both work in copies, with the provider that the project chose."""

import re
from collections.abc import Sequence
from dataclasses import replace

from pytest_until import agents
from pytest_until.agents.acp import AcpCommand
from pytest_until.agents.client import Client
from pytest_until.agents.provider import Project
from pytest_until.agents.shell import ShellAgent
from pytest_until.loop.run import Run
from pytest_until.model import Agent, Provider, UsageError
from pytest_until.request import reader

MODEL_OPTIONS = ("--model=", "-m=")
PROGRAM = re.compile(
    r"""(?: ^ | acp: | [;&|(] ) \s*
    (?: (?: \w+=\S* | env | exec | npx | bunx | -\S+ ) \s+ )*
    (?: \S*/ )? (\w+) (?: -[\w-]+ )? (?= [\s@] | $ )  # the `claude` of @scope/claude-code-acp@latest""",
    re.VERBOSE,
)


def for_the_agent(run: Run, agent: Agent) -> Provider:
    """Return the start's provider. In a copy of HEAD it must be the same as in the user's tree."""
    if not isinstance(agent, Client):
        return Provider()
    start, args = _at_the_start(run), run.settings.agent_args
    found = agent.provider(start, args)
    users = agent.provider(replace(start, read=reader(start.root)), args)
    if not run.in_place and (found.files or users.files) and found != users:
        files = ", ".join(dict.fromkeys([*users.files, *found.files]))
        raise UsageError(
            f"{agent.name} takes its provider from {files}, and its copy would lack what you have not "
            "committed there. Commit that, or have git ignore the file."
        )
    return found


def for_the_reviewer(run: Run, reviewer: Agent, args: Sequence[str], model: str | None) -> Provider:
    """Return the start's provider. Of the agent's `args`, a built-in client gets those that choose it."""
    if isinstance(reviewer, ShellAgent | AcpCommand):
        _refuse_a_client_without_its_settings(run, reviewer)
    elif isinstance(reviewer, Client):
        found = reviewer.provider(_at_the_start(run), args)
        kept = (word for word in found.args if not (model and word.startswith(MODEL_OPTIONS)))
        return replace(found, args=tuple(kept))
    return Provider(args=tuple(args))


def _refuse_a_client_without_its_settings(run: Run, command: ShellAgent | AcpCommand) -> None:
    """A command's folder has no ignored or secret files, and that of an ACP agent no settings at all."""
    for client in agents.pytest_until_agents():
        if not isinstance(client, Client) or client.name not in PROGRAM.findall(command.name):
            continue
        start = _at_the_start(run)
        for path in client.provider(start, ()).files:
            is_inside = start.root.joinpath(path).resolve().is_relative_to(start.top)
            if path.endswith(".env") and not is_inside:
                continue  # the user's own
            text = run.users.trees.text(run.base.tree, path) if is_inside else None
            if isinstance(command, AcpCommand) or text is None or run.mask.secrets_in(text):
                raise UsageError(
                    f"the reviewer's folder would lack {path}, so `{command.name}` might send your code to "
                    f"another provider. Use --until-reviewer={client.name}, which is given those settings."
                )


def _at_the_start(run: Run) -> Project:
    """Return the project as the run began with it, its ignored files included."""
    users, start, on_disk = run.users, run.base.tree, reader(run.request.root)
    repository = users.repository
    work = run.found or users.snapshot()  # a hook has taken none yet
    if run.mode == "gate":  # what is not committed is the user's own, and not the branch's
        work = users.committed(repository.head())
    changed = users.trees.diff(start, work)

    def read(path: str) -> str | None:
        return users.trees.text(start, path) if path in changed else on_disk(path)

    is_linked = repository.git_dir != repository.common_dir
    main_worktree = repository.common_dir.parent if is_linked else repository.top
    return Project(run.request.root, repository.top, main_worktree, read)

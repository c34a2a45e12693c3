"""Keep a sprint's work: each item that is kept becomes a commit, and the start of the next turn."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from pytest_until.events import Turn
from pytest_until.frontends.sprint import debris, message, refusals, tags, tries
from pytest_until.frontends.sprint.opening import Sprint
from pytest_until.frontends.sprint.progress import Progress
from pytest_until.guidance.pickers import failing
from pytest_until.loop.attempt import Attempt
from pytest_until.loop.loop import Keeper, Loop, Step
from pytest_until.loop.policy import Committing, Decision
from pytest_until.loop.workplace import Base
from pytest_until.model import Assessment, CannotCheck
from pytest_until.report import words
from pytest_until.workspace import branches
from pytest_until.workspace.committer import Committer, HookRefused

RED_CHECKS = "red checks"


class CommitKeeper(Keeper):
    """The loop's steps are the turns spent on one item: more than one only if the work was sent back."""

    def __init__(self, sprint: Sprint) -> None:
        self._sprint, self._run, self._home = sprint, sprint.run, sprint.run.users.repository
        runner = sprint.run.runner
        self._committer = Committer(runner.trees, runner.snapshots.repository, runner.here.env)
        self._ref = sprint.ref
        self._has_hook_refused = False

    def require_working(self, base: Base) -> None:
        """Raise if no commit at all could succeed. The judge's copy holds `base`, before and after."""
        runner = self._run.runner
        # It needs a name, and any key.
        self._committer.commit(base.commit, f"{base.commit}^{{tree}}", "trial")
        if not self._committer.hooks():
            return
        runner.checkouts.prepare(runner.here)
        with suppress(HookRefused):  # a formatter fails once, having mended what it found
            self._committer.run_hooks(message.SAMPLE)
        try:
            self._committer.run_hooks(message.SAMPLE)
        except HookRefused as refusal:
            raise CannotCheck(f"even on the unchanged tree, {refusal}") from None
        assert runner.copy
        runner.copy.check_out(base.tree, base.head)

    def committable(self, loop: Loop, attempt: Attempt) -> Attempt:
        """Make an attempt what its commit would hold, so that what is judged is what is committed."""
        trees, start, backlog = loop.trees, loop.checkpoint.start, self._sprint.backlog
        task = "\n\n".join(filter(None, (self._run.settings.task, attempt.focus.instructions)))
        after = trees.taking(attempt.after, attempt.before, loop.checkpoint.baseline.by_products)
        if litter := debris.find(trees, attempt.before, after, loop.judge.oracle(loop.checkpoint), task):
            restore = words.restore(loop.save(f"turn-{attempt.turn}-whole", after, "with its scratch files"))
            self._run.journal.note(
                f"left out of the commit, as debris: {words.some(sorted(litter), 10)};"
                f" `{restore} -- FILE` has them"
            )
            after = trees.taking(after, attempt.before, litter)
        if backlog:
            after = backlog.as_committed(start, after, "")
            has_work = any(path != backlog.name for path in trees.diff(start, after))
            if backlog.title(attempt.focus.item) and has_work and not attempt.report.remaining:
                after = backlog.as_committed(start, after, attempt.focus.item)
        return replace(attempt, after=after, task=task)

    def vet(self, loop: Loop, attempt: Attempt) -> Attempt:
        if refusal := refusals.first(loop, self._committer):
            return replace(attempt, refusal=refusal)
        assessment = self._assess(loop, attempt)
        is_refused = assessment and not assessment.improved
        return replace(attempt, assessment=assessment, proof=() if is_refused else _proof(loop))

    def _assess(self, loop: Loop, attempt: Attempt) -> Assessment | None:
        if not attempt.focus.assess:
            return None
        self._run.journal.activity(f"measuring {attempt.focus.name}")
        try:
            return attempt.focus.assess(loop.judge.lab(loop.checkpoint))
        except CannotCheck:
            raise
        except Exception as error:  # a project's own picker must not end the night
            return Assessment(False, f"its measure failed: {type(error).__name__}: {error}")

    def keep(self, loop: Loop, step: Step) -> Step:
        subject = self._subject(loop, step)
        # A turn that only answered the reviewer does not describe the change.
        account = next(
            (each for each in reversed(loop.steps) if each.attempt.files), step
        ).attempt.reply.message
        text = message.write(subject, step, account, is_measured=_measures(step)["measured"])
        text, refusal = self._through_the_hooks(loop, self._run.mask(text))
        step = loop.steps[-1]  # the hooks may have changed it
        if refusal:
            return replace(step, decision=Decision("undone", refusal, undoes="item"))
        if backlog := self._sprint.backlog:  # the user may have edited it since the turn ended
            loop.tree = backlog.left_to_the_user(loop.checkpoint.start, loop.tree)
        parent, paths = loop.base.commit, tuple(loop.trees.diff(loop.base.tree, loop.work))
        commit = self._committer.commit(parent, self._committer.tree(parent, loop.work, paths), text)
        self._advance(parent, commit)
        facts = {"subject": subject, "commit": commit, "branch": self._ref, "files": paths}
        return replace(step, facts=facts | _measures(step))

    def _subject(self, loop: Loop, step: Step) -> str:
        oracle, backlog = loop.judge.oracle(loop.checkpoint), self._sprint.backlog
        files = list(loop.trees.diff(loop.base.tree, loop.work))
        files = [path for path in files if not (backlog and path == backlog.name)] or files
        said = next(filter(None, (each.attempt.report.summary for each in reversed(loop.steps))), "")
        only_tests = all(oracle.role(path) in ("test", "data") for path in files)
        title = backlog.title(step.attempt.focus.item) if backlog else ""
        return message.subject(step, files, said=said, title=title, only_tests=only_tests)

    def _through_the_hooks(self, loop: Loop, text: str) -> tuple[str, str]:
        """Return the message as the hooks leave it, and why there can be no commit, if there cannot.

        What they or git's filters rewrite is judged again. Unless they refuse, the judge's copy then holds
        the work.
        """
        snapshots, refusal = self._run.runner.snapshots, ""
        for _ in range(2):
            work = loop.work
            loop.show_judge(work)
            try:
                final, refusal = self._committer.run_hooks(text), ""
            except HookRefused as error:
                final, refusal = text, f"git refused the commit: {error}"
            paths = {*loop.trees.diff(loop.base.tree, work), *self._committer.staged_beyond(work)}
            committed = self._committer.as_checked_out(loop.base.commit, snapshots.take(), paths)
            rewritten = paths.intersection(loop.trees.diff(work, committed))
            if rewritten:
                loop.tree = loop.trees.taking(loop.tree, committed, rewritten)
                decision = loop.reweigh(loop.steps[-1].verdict.review).decision
                if decision.action != "kept":
                    return text, f"after git or its hooks changed it, {decision.summary}"
                loop.show_judge(loop.work)
            if not (refusal and rewritten):
                break
        self._has_hook_refused = bool(refusal)
        return final, refusal

    def _advance(self, parent: str, commit: str) -> None:
        """Put a commit on the sprint's branch. If git refuses, it and all later ones go on a new branch."""
        while refusal := branches.advance(self._home, self._ref, parent, commit):
            wanted, name = self._ref.removeprefix(branches.HEADS) or "HEAD", f"until/{self._run.users.run}"
            if wanted.startswith(name) or branches.tip(self._home, branches.HEADS + name):
                name += f"-{commit[:7]}"
            if wanted == name:
                raise CannotCheck(f"no branch can be made for the commit {commit}: {refusal}")
            self._run.journal.note(
                f"{wanted} cannot take the commit ({refusal}); the sprint goes on on {name}"
            )
            self._ref = branches.HEADS + name

    def recorded(self, loop: Loop, step: Step) -> None:
        attempt, verdict, backlog = step.attempt, step.verdict, self._sprint.backlog
        self._sprint.folder.add_turn(attempt.reply)
        self.place_tags()
        if commit := step.facts.get("commit"):
            is_ticked = self._run.settings.branch or (backlog and backlog.name in step.facts["files"])
            if backlog and backlog.title(attempt.focus.item) and not is_ticked:
                backlog.tick_for_the_user(attempt.focus.item)
            base = Base.of(self._run.users, loop.work, commit=commit, committed=loop.work, branch=self._ref)
            loop.start_anew(loop.judge.advance(loop.checkpoint, loop.tree), base)
            loop.policy = Committing(len(loop.verdict.held_out))
        elif step.decision.action == "sent-back":  # the next turn may never come
            loop.save(f"turn-{attempt.turn}-sent-back", loop.work, step.decision.summary)
        elif step.decision.action == "unchanged" and verdict.broken and not step.facts["taken_out"]:
            loop.first = verdict  # broken by something that no undo reaches
            loop.checkpoint = loop.checkpoint.back_to(verdict, verdict)
        elif self._has_hook_refused:  # if they refuse everything, the sprint ends here
            self._has_hook_refused = False
            self._run.workplace.release()  # the turn is saved already
            self.require_working(loop.base)

    def place_tags(self) -> None:
        progress = Progress.of(self._run.journal.events)
        placed = {f"iter-{turn}": commit for turn, commit in progress.commits.items()}
        tags.place(self._home, progress.started.tags, {"start": progress.started.start_commit, **placed})

    def undo_unjudged(self, loop: Loop, why: str) -> None:
        """Save and undo the attempt that an error, a signal or the deadline kept from being judged."""
        if attempt := loop.unjudged:
            attempt = replace(attempt, files=tuple(loop.trees.diff(attempt.before, attempt.after)))
            step = Step(attempt, loop.first, Decision("undone", why), loop.tree, len(self._run.history.turns))
            loop.steps.append(step)
            undone, earlier = loop.undo(0, why), tries.sent_back(self._run.history.turns)
            facts = {"saved": undone.saved, "taken_out": undone.files, "undid": earlier, "reason": "unjudged"}
            loop.record(replace(step, facts=facts))

    def drop_sent_back(self, loop: Loop) -> None:
        """Undo the work that was sent back, if there is any, since no turn will mend it."""
        turns = self._run.history.turns
        if positions := tries.sent_back(turns):
            last, undone = turns[-1], loop.undo(0, turns[-1].summary)
            # After a resume no step stands, and the earlier process has saved the work.
            saved = undone.saved or f"{self._run.users.run}/turn-{last.turn}-sent-back"
            about: dict[str, Any] = {"findings": last.findings, "item": last.item, "diff": last.diff}
            about |= {"saved": saved, "taken_out": undone.files, "undid": positions}
            self._run.journal.record(Turn(0, last.focus, "undone", last.summary, **about))


def _proof(loop: Loop) -> tuple[str, ...]:
    """List the checks that are red on the old source and green now. A test with a new meaning is new."""
    verdict, results = loop.verdict, loop.checkpoint.whole.fresh
    changed = {name for name in verdict.bent if name in results and results[name].status == "passed"}
    verdict = replace(verdict, added=verdict.added | changed)
    return tuple(dict.fromkeys(loop.judge.proof(replace(loop.checkpoint, verdict=verdict))))


def _measures(step: Step) -> dict[str, Any]:
    """Return the fields of a `Turn` that say what its commit gained."""
    attempt, verdict, measure = step.attempt, step.verdict, step.attempt.assessment
    if not measure and (verdict.gained or attempt.focus.name == failing.NAME):
        measure = Assessment(True, "", RED_CHECKS, len(attempt.was_failing), len(verdict.failing))
    about: dict[str, Any] = {
        "proof": attempt.proof or (),
        "gained": tuple(verdict.gained),
        "measured": bool(measure or attempt.proof),
    }
    if measure and measure.measure and measure.before is not None and measure.after is not None:
        about["measures"] = {**verdict.measures, measure.measure: measure.after}
        about["measures_before"] = {measure.measure: measure.before}
    return about

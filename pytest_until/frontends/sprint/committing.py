"""The loop as a sprint runs it: work that is kept becomes a commit, and the start of the next turn."""

from dataclasses import replace
from typing import Any

from pytest_until.events import MAX_NAMES, Turn
from pytest_until.frontends.sprint import message, refusals, users_files
from pytest_until.frontends.sprint.backlog_file import PREFIX, BacklogFile
from pytest_until.frontends.sprint.ledger import Ledger
from pytest_until.judge.checkpoint import Checkpoint
from pytest_until.judge.reviewer import Reviewer
from pytest_until.loop import copies
from pytest_until.loop.attempt import Attempt
from pytest_until.loop.loop import Loop, Step
from pytest_until.loop.policy import FAILING_TESTS, Committing, Decision
from pytest_until.loop.run import Run
from pytest_until.model import Assessment, CannotCheck
from pytest_until.report import words
from pytest_until.support import interrupts
from pytest_until.workspace.committer import Committer, IndexLocked
from pytest_until.workspace.git_state import GitState
from pytest_until.workspace.repository import NO_HOOKS

GIT_REFUSED, RED_CHECKS = "git refused the commit", "red checks"


class CommittingLoop(Loop):
    """Its steps are the turns spent on one item: more than one only if the reviewer sent the work back."""

    def __init__(
        self,
        run: Run,
        reviewer: Reviewer | None,
        checkpoint: Checkpoint,
        committer: Committer,
        ledger: Ledger,
        backlog: BacklogFile | None,
    ) -> None:
        super().__init__(run, Committing(len(checkpoint.verdict.held_out)), reviewer, checkpoint)
        self.committer, self.ledger, self.backlog = committer, ledger, backlog
        self.tidied = set(checkpoint.verdict.tidied)  # by the checks; the next commit holds them
        self.users_files: set[str] = set()

    def find_users_files(self) -> set[str]:
        """Call it before a turn: whatever git does not have as it lies in the tree is not the sprint's to
        commit.
        """
        ours = {*self.tidied, *(path for step in self.steps for path in step.attempt.files)}
        self.users_files = self.committer.foreign(self.look()) - ours
        return self.users_files

    def step(self, attempt: Attempt, review: Any = None) -> Decision:
        """A signal or a locked index leaves the work for the next start. Other endings leave a clean tree."""
        attempt = self._committable(attempt)
        try:
            return super().step(attempt)
        except (interrupts.OutOfTime, CannotCheck) as cause:
            is_recorded = self.run.history.count >= attempt.turn
            if not (is_recorded or isinstance(cause, IndexLocked) or attempt.users_move.left_the_line):
                why = str(cause) or "the deadline came before it was judged"
                self.steps = [step for step in self.steps if step.attempt.turn != attempt.turn]
                files = tuple(
                    self.judge.changed(attempt.change.before, attempt.change.after, self.checkpoint)
                )
                self.steps.append(
                    Step(
                        replace(attempt, files=files),
                        self.first,
                        Decision("undone", why),
                        len(self.run.history.turns),
                    )
                )
                self.record(*self._give_up(self.steps[-1]))
            raise

    def _committable(self, attempt: Attempt) -> Attempt:
        """Make the tree what a commit would hold, so that what is judged is what is committed."""
        run, change, label = self.run, attempt.change, f"turn-{attempt.turn}-whole"
        if self.backlog:
            change = self.backlog.without_agents_ticks(change)
            self.checkpoint = self.judge.follow(
                self.checkpoint, attempt.change.before, change.before, [self.backlog.name]
            )
        changed = run.trees.diff(change.before, change.after)
        change = users_files.take_out(
            run, change, label, self.checkpoint.baseline.by_products & changed.keys(), ""
        )
        theirs = users_files.touched(run, change, self.users_files)
        change = users_files.take_out(
            run, change, label, theirs, "a sprint never commits your own files, so it put back"
        )
        litter = users_files.debris(run, change, self.judge.oracle(self.checkpoint), self._task_of(attempt))
        change = users_files.take_out(run, change, label, litter, "left out of the commit, as debris")
        is_done = change.before != change.after and not (attempt.report.blocked or attempt.report.remaining)
        if self.backlog and self._ticks_in_the_commit(attempt) and (is_done or self.steps):
            change = replace(change, after=self.backlog.tick_in(change.after, attempt.focus.item))
        return replace(attempt, change=change)

    def _ticks_in_the_commit(self, attempt: Attempt) -> bool:
        name = self.backlog.name if self.backlog and attempt.focus.item.startswith(PREFIX) else ""
        if not name or name in self.users_files or not self.run.trees.content(self.tree, name):
            return False
        return bool(self.steps) or self.run.trees.content(self.tree, name) == self.run.trees.content(
            self.workspace.snapshot(), name
        )

    def _is_work(self, attempt: Attempt) -> bool:
        return True

    def _spare_s(self, attempt: Attempt) -> None:
        return None

    def _was_failing(self) -> frozenset[str]:
        return frozenset(self.first.failing)

    def _task_of(self, attempt: Attempt) -> str:
        return "\n\n".join(filter(None, (self.task, attempt.focus.instructions)))

    def _paths(self, attempt: Attempt) -> list[str]:
        """List the files that a commit of the work would change."""
        files = {*attempt.files, *(path for step in self.steps for path in step.attempt.files)}
        files = (files | {*self.verdict.tidied}) & self.run.trees.diff(
            self.checkpoint.start, self.verdict.tree
        ).keys()
        return sorted(files - self.users_files)

    def vet(self, attempt: Attempt) -> Attempt:
        if refusal := refusals.first(self, self.committer, self._paths(attempt), self.users_files):
            return replace(attempt, refusal=refusal)
        assessment = self._assess(attempt)
        is_refused = assessment and not assessment.improved
        return replace(
            attempt,
            assessment=assessment,
            proof=() if is_refused else tuple(self.judge.proof(self.checkpoint)),
        )

    def _assess(self, attempt: Attempt) -> Assessment | None:
        if not attempt.focus.assess:
            return None
        self.run.journal.activity(f"measuring {attempt.focus.name}")
        try:
            return attempt.focus.assess(self.judge.lab(self.checkpoint))
        except CannotCheck:
            raise
        except Exception as error:  # a project's own picker must not end the night
            return Assessment(False, f"its measure failed: {type(error).__name__}: {error}")

    def carry_out(self, step: Step) -> tuple[Step, dict[str, Any]]:
        if step.decision.action == "sent-back":
            return step, {"gained": ()}
        if step.decision.action != "kept":
            return self._give_up(step)
        subject = self._subject(step)
        refusal = (
            self._commit(subject) if self._paths(step.attempt) else ""
        )  # the gain may be a build product
        step = self.steps[-1]
        if refusal:
            step = self.steps[-1] = replace(step, decision=Decision("undone", refusal))
            return self._give_up(step)
        more = self._about_the_commit(step, subject) | {"commit": self.committer.repository.head()}
        self._advance(step)
        return step, more

    def _subject(self, step: Step) -> str:
        oracle, paths = self.judge.oracle(self.checkpoint), self._paths(step.attempt)
        files = [path for path in paths if not (self.backlog and path == self.backlog.name)]
        said = next(
            (each.attempt.report.summary for each in reversed(self.steps) if each.attempt.report.summary), ""
        )
        item = step.attempt.focus.item
        title = self.backlog.title(item) if self.backlog and item.startswith(PREFIX) else ""
        only_tests = all(oracle.role(path) in ("test", "data") for path in files)
        return message.subject(step, files, said=said, title=title, only_tests=only_tests)

    def _about_the_commit(self, step: Step, subject: str) -> dict[str, Any]:
        attempt, verdict, measure = step.attempt, step.verdict, step.attempt.assessment
        if not measure and (verdict.gained or attempt.focus.name == FAILING_TESTS):
            measure = Assessment(True, "", RED_CHECKS, len(attempt.was_failing), len(verdict.failing))
        about: dict[str, Any] = {
            "subject": subject,
            "proof": (attempt.proof or ())[:MAX_NAMES],
            "gained": tuple(verdict.gained)[:MAX_NAMES],
        }
        about |= {
            "measured": bool(measure or attempt.proof),
            "files": tuple(self._paths(attempt))[:MAX_NAMES],
        }
        if measure and measure.measure and measure.before is not None and measure.after is not None:
            about |= {"measures": {**verdict.measures, measure.measure: measure.after}}
            about |= {"measures_before": {measure.measure: measure.before}}
        return about

    def _commit(self, subject: str) -> str:
        """Return why there is no commit, or "" if there is one. Unless there is, git is left as it was."""
        step, before, refusal = self.steps[-1], GitState.read(self.committer.repository), "interrupted"
        about = self._about_the_commit(step, subject)
        self.ledger.about_to_commit(self.turn_of(step, about))
        text = self.run.mask(message.write(subject, step, is_measured=about["measured"]))
        try:
            refusal = self._try_to_commit(before, text, may_retry=True)
        finally:
            if refusal:
                self.committer.take_back(before, f"{message.TRAILER}: {step.attempt.turn}\n")
        return refusal

    def _try_to_commit(self, before: GitState, text: str, *, may_retry: bool) -> str:
        """What the commit hooks rewrite is staged, judged again, and tried once more."""
        trees, committer, judged = self.run.trees, self.committer, self.tree
        paths = {*self._paths(self.steps[-1].attempt), *self.tidied}
        refusal, now = committer.commit(paths, text), self.workspace.snapshot()
        if not refusal:
            paths = self._without_users_files(before, paths)
        rewritten = paths & trees.diff(judged, now).keys()
        committed = judged if refusal else committer.committed(now)
        if may_retry and (rewritten if refusal else rewritten & trees.diff(committed, now).keys()):
            committer.take_back(before, message.TRAILER)
            return self._judged_again(now, rewritten) or self._try_to_commit(before, text, may_retry=False)
        if refusal:
            self._take_into_the_work(now, rewritten)
            return f"{GIT_REFUSED}: {refusal}"
        final = trees.taking(now, committed, paths)
        written = self.workspace.write(now, final, "after-hooks", "as the commit hooks left it")
        self.workspace.saved += filter(None, [written.saved])
        differing = paths & trees.diff(self.verdict.tree, final).keys()
        return self._judged_again(final, differing) if differing else ""

    def _without_users_files(self, before: GitState, ours: set[str]) -> set[str]:
        """List the new commit's files, once those of the user's that were staged are out of it."""
        added = {*self.committer.repository.files_between(before.head)} - ours
        known = {*self.run.trees.files(self.tree)}
        if foreign := {path for path in added if path in self.users_files or path not in known}:
            self.committer.leave_out(foreign)
        return ours | added - foreign

    def _take_into_the_work(self, tree: str, paths: set[str]) -> None:
        step, trees = self.steps[-1], self.run.trees
        change = replace(step.attempt.change, after=trees.taking(step.attempt.change.after, tree, paths))
        self.steps[-1] = replace(step, attempt=replace(step.attempt, change=change))
        self.tree = trees.taking(self.tree, tree, paths)

    def _judged_again(self, tree: str, rewritten: set[str]) -> str:
        self._take_into_the_work(tree, rewritten)
        self.look()
        decision = self.reweigh(self.steps[-1].verdict.review).decision
        return "" if decision.action == "kept" else f"after the commit hooks changed it, {decision.summary}"

    def _advance(self, step: Step) -> None:
        if self.backlog and step.attempt.focus.item.startswith(PREFIX):
            self.backlog.tick_in_place(step.attempt.focus.item)
        if self.workspace.is_copy:  # so that the agent's own `git status` and `git log` are right
            self.workspace.repository.git(*NO_HOOKS, "reset", "-q", self.committer.repository.head())
            copies.set_origin(self.workspace, self.tree)
        self.tidied = set()
        self.start_anew(self.judge.advance(self.checkpoint, self.tree))
        self.policy = Committing(len(self.verdict.held_out))

    def _give_up(self, step: Step) -> tuple[Step, dict[str, Any]]:
        """Undo all the work on the item."""
        earlier, verdict = tuple(each.position for each in self.steps[:-1]), step.verdict
        written = self.undo(0, step.decision.summary)
        if verdict.broken and step.decision.action == "unchanged" and not written.files:
            self.first = verdict  # broken by something that no undo reaches
            self.checkpoint = self.checkpoint.back_to(verdict, verdict)
        elif self.beyond_undo and self.confirm().sound:
            self.start_anew(self.judge.advance(self.checkpoint, self.tree))
        elif self.beyond_undo:
            self.ends = "unfinished"
        return step, {
            "saved": written.saved,
            "taken_out": written.files[:MAX_NAMES],
            "undid": earlier,
            "gained": (),
        }

    def give_up_item(self) -> str:
        """The sprint ends with work that was sent back.

        Undo it, and return the name under which it is saved.
        """
        why = self.steps[-1].decision.summary
        written = self.undo(0, why)
        self.run.journal.note(f"undid the work that was sent back ({words.some(written.files, 10)}): {why}")
        self.remember(self.tree)
        return written.saved

    def recorded(self, turn: Turn, step: Step) -> None:
        if self.steps or self.beyond_undo:
            self.remember(self.tree)
        else:
            self.workspace.forget()
        self.ledger.add(turn, step.attempt.reply)
        if turn.summary.startswith(GIT_REFUSED):  # if it refuses everything, the sprint ends here
            self.require_working()

    def require_working(self) -> None:
        if (written := self.committer.require_working(message.SAMPLE)).files:
            self.workspace.saved.append(written.saved)
            self.run.journal.note(
                f"put back what changed while the commit hooks were tried: {words.some(written.files, 10)}"
            )

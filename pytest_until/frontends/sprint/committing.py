"""The loop as a sprint runs it: work that is kept becomes a commit, and the start of the next turn."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from pytest_until.events import MAX_NAMES, Turn
from pytest_until.frontends.sprint import ledger, message, refusals, users_files
from pytest_until.frontends.sprint.backlog_file import BacklogFile
from pytest_until.frontends.sprint.ledger import Ledger
from pytest_until.guidance.pickers import failing
from pytest_until.judge.checkpoint import Checkpoint
from pytest_until.judge.reviewer import Reviewer
from pytest_until.judge.verdict import Review
from pytest_until.loop import copies
from pytest_until.loop.attempt import Attempt
from pytest_until.loop.loop import Loop, Step
from pytest_until.loop.policy import Committing, Decision
from pytest_until.loop.run import Run
from pytest_until.model import Assessment, CannotCheck
from pytest_until.report import words
from pytest_until.support import interrupts
from pytest_until.workspace.committer import Committer, IndexLocked
from pytest_until.workspace.git_state import GitState
from pytest_until.workspace.repository import NO_HOOKS

GIT_REFUSED, RED_CHECKS = "git refused the commit", "red checks"


class CommittingLoop(Loop):
    """Its steps are the turns spent on one item: more than one only if the work was sent back."""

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
        """List, before a turn, the files that git does not have as they are, and that are not our work."""
        ours = {*self.tidied, *(path for step in self.steps for path in step.attempt.files)}
        self.users_files = self.committer.foreign(self.look()) - ours
        return self.users_files

    def step(self, attempt: Attempt, review: Review | None = None) -> Decision:
        """A signal or a locked index leaves the work for the next start. Other endings leave a clean tree."""
        attempt = self._committable(attempt)
        try:
            return super().step(attempt, review)
        except (interrupts.OutOfTime, CannotCheck) as cause:
            is_recorded = self.run.history.count >= attempt.turn
            if not (is_recorded or isinstance(cause, IndexLocked) or attempt.users_move.left_the_line):
                self._undo_unjudged(attempt, str(cause) or "the deadline came before it was judged")
            raise

    def _undo_unjudged(self, attempt: Attempt, why: str) -> None:
        files = self.judge.changed(attempt.change.before, attempt.change.after, self.checkpoint)
        position = len(self.run.history.turns)
        step = Step(replace(attempt, files=tuple(files)), self.first, Decision("undone", why), position)
        self.steps = [*(each for each in self.steps if each.attempt.turn != attempt.turn), step]
        self.record(*self._give_up(step))

    def take_up(self, attempt: Attempt) -> None:
        """Go on with work that an earlier process had sent back. The objections stand, and no turn counts."""
        self.steps = [self.weigh(attempt, Review(self.run.history.objections))]
        self.remember(self.tree, pin=True)

    def _committable(self, attempt: Attempt) -> Attempt:
        """Make the tree what a commit would hold, so that what is judged is what is committed."""
        run, change, label = self.run, attempt.change, f"turn-{attempt.turn}-whole"
        if self.backlog and attempt.kind == "turn":
            change = self.backlog.without_agents_ticks(change)
            edited = [self.backlog.name] * (change.before != attempt.change.before)
            self.checkpoint = self.judge.follow(self.checkpoint, attempt.change.before, change.before, edited)
        written = self.checkpoint.baseline.by_products & run.trees.diff(change.before, change.after).keys()
        change = users_files.take_out(run, change, label, written, "")
        theirs = users_files.touched(run, change, self.users_files)
        change = users_files.take_out(
            run, change, label, theirs, "a sprint never commits your own files, so it put back"
        )
        litter = users_files.debris(run, change, self.judge.oracle(self.checkpoint), self._task_of(attempt))
        change = users_files.take_out(run, change, label, litter, "left out of the commit, as debris")
        return replace(attempt, change=change)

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
        changed = self.run.trees.diff(self.checkpoint.start, self.verdict.tree)
        return sorted(files.union(self.verdict.tidied).intersection(changed) - self.users_files)

    def vet(self, attempt: Attempt) -> Attempt:
        if refusal := refusals.first(self, self.committer, self._paths(attempt), self.users_files):
            return replace(attempt, refusal=refusal)
        assessment = self._assess(attempt)
        is_refused = assessment and not assessment.improved
        return replace(attempt, assessment=assessment, proof=() if is_refused else self._proof())

    def _proof(self) -> tuple[str, ...]:
        """List the checks that are red on the old source and green now. A test with a new meaning is new."""
        verdict, results = self.verdict, self.checkpoint.whole.fresh
        changed = {name for name in verdict.bent if name in results and results[name].status == "passed"}
        verdict = replace(verdict, added=verdict.added | changed)
        return tuple(dict.fromkeys(self.judge.proof(replace(self.checkpoint, verdict=verdict))))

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
        if refusal := self._commit(subject):
            step = self.steps[-1] = replace(self.steps[-1], decision=Decision("undone", refusal))
            return self._give_up(step)
        step = self.steps[-1]  # the commit hooks may have changed it
        more = self._about_the_commit(step, subject) | {"commit": self.committer.repository.head()}
        self._advance()
        return step, more

    def _subject(self, step: Step) -> str:
        oracle, files = self.judge.oracle(self.checkpoint), self._paths(step.attempt)
        said = next(filter(None, (each.attempt.report.summary for each in reversed(self.steps))), "")
        only_tests = all(oracle.role(path) in ("test", "data") for path in files)
        return message.subject(
            step, files, said=said, title=self.title(step.attempt.focus.item), only_tests=only_tests
        )

    def title(self, item: str) -> str:
        """Return the title of an item of the backlog, or "" for any other."""
        return self.backlog.title(item) if self.backlog else ""

    def _about_the_commit(self, step: Step, subject: str) -> dict[str, Any]:
        attempt, verdict, measure = step.attempt, step.verdict, step.attempt.assessment
        if not measure and (verdict.gained or attempt.focus.name == failing.NAME):
            measure = Assessment(True, "", RED_CHECKS, len(attempt.was_failing), len(verdict.failing))
        about: dict[str, Any] = {
            "subject": subject,
            "proof": (attempt.proof or ())[:MAX_NAMES],
            "gained": tuple(verdict.gained)[:MAX_NAMES],
            "measured": bool(measure or attempt.proof),
            "files": tuple(self._paths(attempt))[:MAX_NAMES],
        }
        if measure and measure.measure and measure.before is not None and measure.after is not None:
            about |= {"measures": {**verdict.measures, measure.measure: measure.after}}
            about |= {"measures_before": {measure.measure: measure.before}}
        return about

    def _commit(self, subject: str) -> str:
        """Return why there is no commit, or "" if there is one. Unless there is, git is left as it was."""
        step, before = self.steps[-1], GitState.read(self.committer.repository)
        if not self._paths(step.attempt):  # the gain is a build product
            return ""
        # A turn that only answered the reviewer does not describe the change.
        account = next((s for s in reversed(self.steps) if s.attempt.files), step).attempt.reply.message
        about = self._about_the_commit(step, subject)
        text = self.run.mask(message.write(subject, step, account, is_measured=about["measured"]))
        with ExitStack() as undo:
            undo.callback(self.committer.take_back, before, f"{message.TRAILER}: {step.attempt.turn}\n")
            ticked = self._tick(step.attempt.focus.item, undo)
            tree = self.run.trees.taking(step.verdict.tree, self.tree, ticked)
            self.ledger.about_to_commit(self.turn_of(step, about | {"tree": tree}))
            if not (refusal := self._try_to_commit(before, text, ticked, may_retry=True)):
                undo.pop_all()
        return refusal

    def _tick(self, item: str, undo: ExitStack) -> set[str]:
        """Tick a backlog's item. Return the file, if a commit of it would hold no edit of the user's."""
        if not (self.backlog and self.title(item)):
            return set()
        name, before = self.backlog.name, self.look()
        is_ours = self.workspace.is_copy or name not in self.committer.foreign(before)
        undo.callback(self.backlog.tick(item))
        return {name} & self.run.trees.diff(before, self.look()).keys() if is_ours else set()

    def _may_be_read(self, path: str) -> bool:
        """Tell whether a check might depend on this document."""
        readers = (
            other for other in self.run.trees.names(self.tree, path) if not message.DOCUMENT.search(other)
        )
        return bool(self.run.runner.commands.checks) or any(readers)

    def _try_to_commit(self, before: GitState, text: str, ticked: set[str], *, may_retry: bool) -> str:
        """What the commit hooks rewrite is staged, judged again, and tried once more."""
        trees, committer, judged = self.run.trees, self.committer, self.tree
        paths = {*self._paths(self.steps[-1].attempt), *self.tidied, *ticked}
        refusal, now = committer.commit(paths, text), self.workspace.snapshot()
        if not refusal:
            paths = self._without_users_files(before, paths)
        rewritten = paths & trees.diff(judged, now).keys()
        committed = judged if refusal else committer.committed(now)
        if may_retry and (rewritten if refusal else rewritten & trees.diff(committed, now).keys()):
            committer.take_back(before, message.TRAILER)
            return self._judged_again(now, rewritten) or self._try_to_commit(
                before, text, ticked, may_retry=False
            )
        if refusal:
            self._take_into_the_work(now, rewritten)
            return f"{GIT_REFUSED}: {refusal}"
        final = trees.taking(now, committed, paths)
        written = self.workspace.write(now, final, "after-hooks", "as the commit hooks left it")
        self.workspace.saved += filter(None, [written.saved])
        unread = [path for path in ticked if not self._may_be_read(path)]
        differing = paths & trees.diff(trees.taking(self.verdict.tree, judged, unread), final).keys()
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

    def _advance(self) -> None:
        """Make the new commit the start."""
        if self.workspace.is_copy:  # so that the agent's own `git status` and `git log` are right
            self.workspace.repository.git(*NO_HOOKS, "reset", "-q", self.committer.repository.head())
            copies.set_origin(self.workspace, self.tree)
        self.tidied = set()
        self.start_anew(self.judge.advance(self.checkpoint, self.tree))
        self.policy = Committing(len(self.verdict.held_out))

    def _give_up(self, step: Step) -> tuple[Step, dict[str, Any]]:
        """Undo all the work on the item."""
        earlier, verdict = ledger.sent_back(self.run.history.turns), step.verdict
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

    def drop_sent_back(self) -> None:
        """Undo the work that was sent back, if there is any, since no turn will mend it."""
        turns = self.run.history.turns
        if not (positions := ledger.sent_back(turns)):
            return
        last = turns[-1]
        written = self.undo(0, last.summary)
        about: dict[str, Any] = {"findings": last.findings, "item": last.item, "diff": last.diff}
        about |= {"saved": written.saved, "taken_out": written.files[:MAX_NAMES], "undid": positions}
        self.run.journal.record(Turn(0, last.focus, "undone", last.summary, **about))
        self._update_the_record()
        self.ledger.progress.pending = None

    def _update_the_record(self) -> None:
        if self.steps or self.beyond_undo:
            self.remember(self.tree, pin=True)
        else:
            self.workspace.forget()

    def recorded(self, turn: Turn, step: Step) -> None:
        self._update_the_record()
        self.ledger.add(turn, step.attempt.reply)
        if turn.summary.startswith(GIT_REFUSED):  # if it refuses everything, the sprint ends here
            self.require_working()

    def require_working(self) -> None:
        """Raise if git would refuse any commit."""
        if (written := self.committer.require_working(message.SAMPLE)).files:
            self.workspace.saved.append(written.saved)
            self.run.journal.note(
                f"put back what changed while the commit hooks were tried: {words.some(written.files, 10)}"
            )

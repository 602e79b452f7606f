"""Taking a run that waits for a person through its rounds, as the answers come in on the page."""

from collections.abc import Callable
from dataclasses import replace

from deferkit.core.components import build
from deferkit.core.files import write_text
from deferkit.core.records import OUTDATED_FILE, Record
from deferkit.data.source import DataSource
from deferkit.deferral.pool_view import PoolView
from deferkit.deferral.query_loop import QueryLoop
from deferkit.experts import Expert, Person
from deferkit.methods import Recipe
from deferkit.methods.building import Asker, threads_for
from deferkit.review.inbox import Inbox
from deferkit.review.person_answers import AnswersNeeded, PersonAnswers
from deferkit.review.shown_cases import ShownCases
from deferkit.review.sitting import Sitting
from deferkit.runs.execution import fitter_for
from deferkit.runs.identity import Run
from deferkit.runs.launching import complete
from deferkit.training.ranks import ranks_on_a_node


def inbox_of(run: Run) -> Inbox:
    source, seed = build(run.config["data"], DataSource, "data"), run.config["seed"]
    return Inbox(source, ShownCases(source.load(seed)), seed, run.folder)


class Review:
    """Of a run that `complete` has left waiting."""

    def __init__(self, run: Run) -> None:
        self._run, self._recipe = replace(run, forced=None), Recipe.of(run.config)
        source = build(run.config["data"], DataSource, "data")
        person = build(run.config["expert"], Expert, "expert")
        assert isinstance(person, Person)
        dataset = source.load(run.config["seed"])
        self._person = PersonAnswers(person, source, dataset, self._recipe, run.folder)
        self._asker = Asker(dataset, self._recipe, fitter_for(run, self._recipe, None))
        self._has_rounds = self._recipe.strategy and ranks_on_a_node(self._recipe.hardware) == 1
        self.sitting = Sitting(self._person.inbox, self._person.briefing)
        self.sitting.begin_round(self._person.questions_left())

    def conduct(self) -> Record:
        """Returns when the run has finished or failed."""
        person, sitting = self._person, self.sitting
        # The classifier is made ready while the first round is being answered.
        self._with_loop(lambda *_: None)
        while True:
            sitting.round_is_done.wait()
            sitting.has_changes = False
            person.refresh()
            try:
                self._with_loop(lambda loop, view: loop.step(view))
            except AnswersNeeded as needed:
                person.ask(needed)
            else:
                record = complete(self._run)
                if record["status"] == "finished" and sitting.has_changes:
                    write_text(self._run.folder / OUTDATED_FILE, "An answer has changed.\n")
                elif record["status"] != "waiting":
                    return record
                person.refresh()
            sitting.begin_round(person.questions_left())

    def _with_loop(self, action: Callable[[QueryLoop, PoolView], object]) -> None:
        answers = self._person.for_training()
        if self._has_rounds and answers.to_buy:
            with threads_for(self._person.dataset, self._recipe):
                loop, view = self._asker.loop(answers)
                assert loop is not None
                action(loop, view)

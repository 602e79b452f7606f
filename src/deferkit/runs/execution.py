"""One run, from its config to its record, in this process. That may be one rank of several."""

import shutil
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from deferkit.core.answers import NO_ANSWER, Answers, answer_names
from deferkit.core.cases import Dataset
from deferkit.core.components import build
from deferkit.core.errors import log, require
from deferkit.core.files import write_json
from deferkit.core.records import (
    ANSWERS_FILE,
    CONFIG_FILE,
    OUTDATED_FILE,
    RECORD_FORMAT,
    RESULT_FILE,
    STAGES_FOLDER,
    Record,
    mark_as_current,
    read_record,
    write_record,
)
from deferkit.data.source import DataSource
from deferkit.data.splitting import restricted
from deferkit.experts import Expert, Person
from deferkit.methods import AnswerSource, Recipe
from deferkit.methods.building import Built, PolicyBuilder
from deferkit.parallel import from_first_rank, lock, on_first_rank, rank
from deferkit.policy.answer_selection import covered
from deferkit.policy.evaluation import Evaluation
from deferkit.preprocessing.encoders.base import encoders_on
from deferkit.review.person_answers import AnswersNeeded, PersonAnswers
from deferkit.runs.identity import Run, code_of
from deferkit.runs.recording import (
    code_record,
    new_record,
    rank_failures,
    record_error,
    store_results,
)
from deferkit.sheets.writing import write_csv
from deferkit.training.devices import device_for
from deferkit.training.loggers.base import Logger, Tracker
from deferkit.training.loggers.lightning_logger import logger_of

if TYPE_CHECKING:
    from deferkit.training.fitting import Fitter

# A policy is passed around, so it holds the config less what names this machine's folders.
_WITH_PATHS = ("data", "expert", "logger", "callbacks", "trainer", "output_dir")


def execute(run: Run, sweep: str | None = None, threads: int | None = None) -> Record:
    """Raises `UserError` before anything is written. `threads` is this process's share."""
    started, config, seed = time.monotonic(), run.config, run.config["seed"]
    recipe, logger = Recipe.of(config), logger_of(config["logger"])
    source = build(config["data"], DataSource, "data")
    expert = build(config["expert"], Expert, "expert")
    require(
        code_of(config) == run.code,
        "Your code changed as the run started, or one of its modules can be found only once "
        "another has changed sys.path. Put such a folder on PYTHONPATH, and run it again.",
    )

    with encoders_on(partial(device_for, recipe.hardware)):
        dataset = restricted(source.load(seed), expert.covers, seed)
    person = None
    if isinstance(expert, Person):
        person = PersonAnswers(expert, source, dataset, recipe, run.folder)
        if person.note:
            log.warning(person.note)
    answers = person.for_training() if person else AnswerSource.of(expert, dataset, recipe)
    builder = PolicyBuilder(dataset, answers, recipe)

    def attempt(tracker: Tracker | None) -> Record:
        code, fitter = on_first_rank(lambda: code_record(run)), fitter_for(run, recipe, tracker)
        try:
            builder.train_with(fitter)
            built = builder.build()
            on_test = (
                person.for_testing(built.policy)
                if person
                else expert.answers(dataset, "test", seed)
            )
            outcome = from_first_rank(lambda: _judge(run, recipe, dataset, built, on_test))
            status, bought = "finished", built.ledger.bought
            if person:
                outcome["warnings"] += person.warnings()
                from_first_rank(person.close)
        except AnswersNeeded as needed:
            assert person is not None
            outcome = {"message": from_first_rank(partial(person.ask, needed))}
            status, bought = "waiting", answers.held
        timings = {"total": time.monotonic() - started, **(fitter.seconds if fitter else {})}
        outcome |= {"timings": timings, "stages": fitter.stages if fitter else [], "code": code}
        by = person.reviewers if person else None
        return from_first_rank(lambda: _store(run, dataset, answers, status, bought, outcome, by))

    with lock(run.folder, "Waiting for another process that has this run."):
        if from_first_rank(run.is_finished):
            return from_first_rank(lambda: read_record(run.folder))
        tracker, record = None, None
        try:
            tracker = on_first_rank(lambda: _begin(run, recipe, dataset, logger, sweep))
            with builder.threads(threads):
                record = attempt(tracker)
        except Exception as error:
            record = record_error(run, error, rank(), timings={"total": time.monotonic() - started})
        finally:
            if tracker is not None:
                with suppress(OSError):
                    tracker.finish(record)
    return record


def _begin(
    run: Run, recipe: Recipe, dataset: Dataset, logger: Logger, sweep: str | None
) -> Tracker:
    # A forced run's router stays in use until the new one is whole.
    if not replace(run, forced=None).is_finished():
        (run.folder / RESULT_FILE).unlink(missing_ok=True)
    for stale in (run.folder / OUTDATED_FILE, *rank_failures(run.folder)):
        stale.unlink(missing_ok=True)
    begun = {"format": RECORD_FORMAT, "config": run.config, "forced": run.forced}
    write_json(run.folder / CONFIG_FILE, begun)
    if recipe.hardware.progress:
        log.info("\n".join([f"Run {run.folder.name}", *dataset.notes]))
    for warning in dataset.warnings:
        log.warning(warning)
    return logger.open(run, sweep)


def fitter_for(run: Run, recipe: Recipe, tracker: Tracker | None) -> "Fitter | None":
    if not recipe.needs_lightning:
        return None
    from deferkit.training.stage_cache import CachingFitter

    private = run.folder / STAGES_FOLDER
    shared = run.folder.parent / STAGES_FOLDER if recipe.settings.stage_cache else private
    listener = tracker.epoch if tracker else None
    return CachingFitter(
        recipe.hardware,
        listener,
        shared,
        private,
        run.forced,
        callbacks=recipe.callbacks,
        logger=tracker.lightning_logger if tracker else None,
    )


def _judge(
    run: Run, recipe: Recipe, dataset: Dataset, built: Built, answers: np.ndarray
) -> dict[str, Any]:
    """Score the policy, and store it with its decisions."""
    policy, bought = built.policy, built.ledger.bought
    policy.metadata.config = {k: v for k, v in run.config.items() if k not in _WITH_PATHS}
    if (words := run.config["data"].get("abstain")) is not None:
        policy.metadata.abstentions = [words] if isinstance(words, str) else words
    # Answers that a strategy chose are no random sample, so no figure is estimated from them.
    unchosen = bought.where(bought.rounds == 0).take(np.arange(len(dataset.train), bought.shape[0]))
    on_validation = replace(built.validation, review_probability=None)
    validation = Evaluation.of(policy, on_validation, unchosen.compact(), False).scores()
    cases, slices = dataset.whole_test or (dataset.test, dataset.slices)
    padded = np.pad(answers, ((0, len(cases) - len(answers)), (0, 0)), constant_values=NO_ANSWER)
    cases, padded, slices, left_out = covered(policy, cases, padded, slices)
    test = Evaluation.of(policy, cases, padded)
    results = store_results(run.folder, validation, test, slices, len(dataset.test))
    if built.combining is not None:
        results["combining"] = test.beside(built.combining)
    results["selection_cost"] = policy.metadata.selection_cost
    results["warnings"] = [*dataset.warnings, *left_out, *results["warnings"]]
    results["rounds"] = []
    if built.rounds:
        from deferkit.policy.learning_curve import learning_curve

        results["rounds"] = learning_curve(policy, recipe.rule, built.rounds, dataset.test, answers)
    return results


def _store(
    run: Run,
    dataset: Dataset,
    source: AnswerSource,
    status: Any,
    bought: Answers,
    outcome: dict[str, Any],
    reviewers: dict[str, str] | None = None,
) -> Record:
    """Write the ledger and the record."""
    ids = np.concatenate([dataset.train.ids, dataset.validation.ids])
    order = np.argsort(bought.rounds, kind="stable")
    columns = {
        "id": ids[bought.rows],
        "expert": np.array(source.experts, dtype=object)[bought.experts],
        "answer": np.array(answer_names(dataset.classes), dtype=object)[bought.values],
        "round": bought.rounds,
    }
    if reviewers is not None:
        columns["reviewer"] = np.array([reviewers.get(case, "") for case in columns["id"]])
    rows = zip(*(column[order].tolist() for column in columns.values()), strict=True)
    write_csv(run.folder / ANSWERS_FILE, [*columns], rows)
    record = new_record(
        run.config, status, expert_answers_used=len(bought), forced=run.forced, **outcome
    )
    # The record comes last: once it says "finished", every other file is whole.
    write_record(run.folder, record)
    if status == "finished":
        mark_as_current(run.folder)
        shutil.rmtree(run.folder / STAGES_FOLDER, ignore_errors=True)
    return record

"""One run, from its config to its record, in this process. That may be one rank of several."""

import shutil
import time
from contextlib import nullcontext, suppress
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
from deferkit.experts import Expert, FunctionExpert, Person
from deferkit.methods import AnswerSource, Recipe
from deferkit.methods.building import Built, PolicyBuilder
from deferkit.methods.certifying import certify
from deferkit.methods.outcomes import route_by_outcomes
from deferkit.parallel import from_first_rank, lock, on_first_rank, rank
from deferkit.policy.answer_selection import covered
from deferkit.policy.base import BasePolicy
from deferkit.policy.evaluation import Evaluation
from deferkit.preprocessing.encoders.base import encoders_on
from deferkit.review.person_answers import AnswersNeeded, PersonAnswers
from deferkit.runs.identity import Run, code_of
from deferkit.runs.label_free import against_random_routing, against_the_expert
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
    from deferkit.runs.function_answers import FunctionAnswers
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
    asked: PersonAnswers | FunctionAnswers | None = None
    if isinstance(expert, Person):
        require(
            len(dataset.classes) > 1, "List the answers that a person can give in data.classes."
        )
        asked = PersonAnswers(expert, source, dataset, recipe, run.folder)
        if asked.note:
            log.warning(asked.note)
    elif isinstance(expert, FunctionExpert):
        from deferkit.runs import function_answers

        asked = function_answers.FunctionAnswers(expert, source, dataset, recipe, run.folder)
    answers = asked.for_training() if asked else AnswerSource.of(expert, dataset, recipe)
    if isinstance(asked, PersonAnswers) and recipe.settings.agreement is not None:
        # Cutting the stored answers down to a lowered budget would leave no random sample.
        asked.recipe = replace(recipe, settings=replace(recipe.settings, label_budget=None))
        answers = replace(asked.for_training(), to_buy=answers.to_buy)
    model_correct = getattr(source, "model_correct", None)
    is_labelled = recipe.settings.agreement is None and not model_correct
    builder = PolicyBuilder(dataset, answers, recipe) if is_labelled else None

    def finish(fitter: "Fitter | None") -> tuple[dict[str, Any], Answers, tuple[str, ...]]:
        """What the record says of the policy, the answers that it used, and their classes."""
        if recipe.settings.agreement is not None:
            return _certify(run, recipe, dataset, answers)
        if builder is None:
            built = route_by_outcomes(dataset, answers, recipe, str(model_correct))
        else:
            builder.train_with(fitter)
            built = builder.build()
        on_test = (
            asked.for_testing(built.policy) if asked else expert.answers(dataset, "test", seed)
        )
        outcome = from_first_rank(lambda: _judge(run, recipe, dataset, built, on_test))
        return outcome, built.ledger.bought, dataset.classes

    def attempt(tracker: Tracker | None) -> Record:
        code, fitter = on_first_rank(lambda: code_record(run)), fitter_for(run, recipe, tracker)
        status, named = "finished", dataset
        try:
            outcome, bought, classes = finish(fitter)
            named = replace(dataset, classes=classes)
            if isinstance(asked, PersonAnswers):
                outcome["warnings"] += asked.warnings()
                from_first_rank(asked.close)
        except AnswersNeeded as needed:
            assert isinstance(asked, PersonAnswers)
            outcome = {"message": from_first_rank(partial(asked.ask, needed))}
            status, bought = "waiting", answers.held
        timings = {"total": time.monotonic() - started, **(fitter.seconds if fitter else {})}
        outcome |= {"timings": timings, "stages": fitter.stages if fitter else [], "code": code}
        if tracker is not None:
            with suppress(OSError):
                tracker.flush()
        by = asked.reviewers if isinstance(asked, PersonAnswers) else None
        return from_first_rank(lambda: _store(run, named, answers, status, bought, outcome, by))

    with lock(run.folder, "Waiting for another process that has this run."):
        if from_first_rank(run.is_finished):
            return from_first_rank(lambda: read_record(run.folder))
        tracker, record = None, None
        try:
            tracker = on_first_rank(lambda: _begin(run, recipe, dataset, logger, sweep))
            with builder.threads(threads) if builder else nullcontext():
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
    _describe(policy, run)
    # Answers that a strategy chose are no random sample, so no metric is estimated from them.
    unchosen = bought.where(bought.rounds == 0).take(np.arange(len(dataset.train), bought.shape[0]))
    on_validation = replace(built.validation, review_probability=None)
    validation = Evaluation.of(policy, on_validation, unchosen.compact(), False).scores()
    cases, slices = dataset.whole_test or (dataset.test, dataset.slices)
    padded = np.pad(answers, ((0, len(cases) - len(answers)), (0, 0)), constant_values=NO_ANSWER)
    cases, padded, slices, left_out = covered(policy, cases, padded, slices)
    test = Evaluation.of(policy, cases, padded)
    results = store_results(run.folder, validation, test, slices, len(dataset.test))
    if "outcomes" in policy.extras:
        results |= against_random_routing(test)
    if built.combining is not None:
        results["combining"] = test.beside(built.combining)
    results["selection_cost"] = policy.metadata.selection_cost
    results["warnings"] = [*dataset.warnings, *left_out, *results["warnings"]]
    results["rounds"] = []
    if built.rounds:
        from deferkit.policy.learning_curve import learning_curve

        results["rounds"] = learning_curve(policy, recipe.rule, built.rounds, dataset.test, answers)
    return results


def _certify(
    run: Run, recipe: Recipe, dataset: Dataset, answers: AnswerSource
) -> tuple[dict[str, Any], Answers, tuple[str, ...]]:
    """With no labels, the certificate's sample takes the place of the test cases."""
    asks_actively = run.config["active"]["name"] == "margin"
    policy, bought, sample = certify(dataset, answers, recipe, asks_actively)
    _describe(policy, run)
    evaluation, certificate = against_the_expert(policy, sample)
    results = store_results(run.folder, evaluation, evaluation) | certificate
    results["warnings"] = [*dataset.warnings, *results["warnings"]]
    return results | {"validation": None, "rounds": []}, bought, policy.task.classes


def _describe(policy: BasePolicy, run: Run) -> None:
    policy.metadata.config = {k: v for k, v in run.config.items() if k not in _WITH_PATHS}
    if (words := run.config["data"].get("abstain")) is not None:
        policy.metadata.abstentions = [words] if isinstance(words, str) else words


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

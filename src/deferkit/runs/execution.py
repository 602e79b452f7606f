"""One run, from its config to its record, in this process. That may be one rank of several."""

import shutil
import time
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from deferkit.core.answers import ABSTAINED, NO_ANSWER, Answers, answer_names
from deferkit.core.cases import Dataset
from deferkit.core.errors import log, require
from deferkit.core.files import write_json
from deferkit.core.records import RECORD_FORMAT, Code, Record
from deferkit.core.run_folder import (
    ANSWERS_FILE,
    CONFIG_FILE,
    FITTED_FILE,
    OUTDATED_FILE,
    RESULT_FILE,
    STAGES_FOLDER,
    mark_as_current,
    write_record,
)
from deferkit.data.splitting import restricted
from deferkit.data.tables.splits import SPLITS
from deferkit.data.tables.table_file import as_names
from deferkit.experts import Expert, FunctionExpert, Person
from deferkit.methods import Recipe
from deferkit.methods.building import Built, PolicyBuilder
from deferkit.methods.certificate import certify, check_budget
from deferkit.methods.outcomes import route_by_outcomes
from deferkit.parallel import from_first_rank, lock, rank
from deferkit.policy.evaluation import Evaluation
from deferkit.policy.fitted_cases import write_fitted_ids
from deferkit.preprocessing.encoders.base import encoders_on
from deferkit.review.expert_answers import ExpertAnswers
from deferkit.review.person_answers import AnswersNeeded, PersonAnswers
from deferkit.runs.agreement import against_the_expert
from deferkit.runs.identity import Run, code_of, sources_of
from deferkit.runs.receipts import finish_log, reuse
from deferkit.runs.recording import (
    code_record,
    new_record,
    rank_failures,
    record_error,
    store_results,
)
from deferkit.sheets.writing import write_csv
from deferkit.training.devices import device_for
from deferkit.training.loggers.csv_file import MetricsFile
from deferkit.training.loggers.lightning_logger import logger_of

if TYPE_CHECKING:
    from deferkit.training.fitting import Fitter

# A policy is passed around, so it holds the config less what names this machine's folders.
_WITH_PATHS = ("data", "expert", "logger", "callbacks", "trainer", "output_dir")


def execute(run: Run, sweep: str | None = None, threads: int | None = None) -> Record:
    """Raises `UserError` before anything is written. `threads` is this process's share."""
    attempt = Attempt(run)
    with lock(run.folder, "Waiting for another process that has this run."):
        if from_first_rank(run.is_finished):
            return from_first_rank(partial(reuse, run, sweep))
        record = None
        try:
            from_first_rank(partial(attempt.begin, sweep))
            with attempt.builder.threads(threads) if attempt.builder else nullcontext():
                record = attempt.train()
        except Exception as error:
            record = record_error(run, error, rank(), timings=attempt.timings())
        finally:
            if attempt.metrics is not None:
                with suppress(OSError):
                    attempt.metrics.flush()
                finish_log(attempt.logger, attempt.metrics.tracker, run, record)
    return record


class Attempt:
    """Making one builds and checks what the config names, and writes nothing."""

    def __init__(self, run: Run) -> None:
        config, seed = run.config, run.config["seed"]
        self.run, self.started = run, time.monotonic()
        self.recipe, self.logger = Recipe.of(config), logger_of(config["logger"])
        source, expert = sources_of(config)
        require(
            code_of(config) == run.code,
            "Your code changed as the run started, or one of its modules can be found only once "
            "another has changed sys.path. Put such a folder on PYTHONPATH, and run it again.",
        )
        with encoders_on(partial(device_for, self.recipe.hardware)):
            self.dataset = restricted(source.load(seed), expert.covers, seed)
        self.asked = _answers_of(expert)(expert, source, self.dataset, self.recipe, run.folder)
        self.answers = self.asked.for_training()
        has_labels = self.dataset.reference == "label"
        self.builder = (
            PolicyBuilder(self.dataset, self.answers, self.recipe) if has_labels else None
        )
        if self.dataset.reference == "expert":
            check_budget(self.dataset, self.answers, self.recipe)
        # Only rank 0 gets these.
        self.metrics: MetricsFile | None = None
        self.code: Code | None = None

    def timings(self) -> dict[str, float]:
        return {"total": time.monotonic() - self.started}

    def begin(self, sweep: str | None) -> None:
        run = self.run
        # A forced run's router stays in use until the new one is whole.
        if not replace(run, forced=None).is_finished():
            (run.folder / RESULT_FILE).unlink(missing_ok=True)
        for stale in (run.folder / OUTDATED_FILE, *rank_failures(run.folder)):
            stale.unlink(missing_ok=True)
        begun = {"format": RECORD_FORMAT, "config": run.config, "forced": run.forced}
        write_json(run.folder / CONFIG_FILE, begun)
        if isinstance(self.asked, PersonAnswers) and self.asked.note():
            log.warning(self.asked.note())
        if self.recipe.hardware.progress:
            log.info("\n".join([f"Run {run.folder.name}", *self.dataset.notes]))
        for warning in self.dataset.warnings:
            log.warning(warning)
        self.metrics = MetricsFile(run.folder, self.logger.open(run, sweep))
        self.code = code_record(run)

    def fitter(self) -> "Fitter | None":
        if not self.recipe.needs_lightning:
            return None
        from deferkit.training.stage_cache import CachingFitter

        return CachingFitter(
            self.recipe.hardware,
            self.metrics.epoch if self.metrics else None,
            callbacks=self.recipe.callbacks,
            logger=self.metrics.tracker.lightning_logger if self.metrics else None,
            folder=self.run.folder,
            shares=self.recipe.settings.stage_cache,
            forced=self.run.forced,
        )

    def train(self) -> Record:
        """The policy, its evaluation and the record. A person's open questions end it early."""
        config, dataset, asked = self.run.config, self.dataset, self.asked
        fitter = self.fitter()
        given = dataset, self.answers, self.recipe
        outcome: dict[str, Any]
        try:
            if self.builder:
                self.builder.train_with(fitter)
                built = self.builder.build()
            elif dataset.reference == "expert":
                built = certify(*given, asks_actively=config["active"]["name"] == "margin")
            else:
                built = route_by_outcomes(*given, column=config["data"]["model_correct"])
            answers = (
                asked.for_testing(built.policy) if len(dataset.test) else np.zeros((0, 1), int)
            )
        except AnswersNeeded as needed:
            assert isinstance(asked, PersonAnswers)
            outcome = {"status": "waiting", "message": from_first_rank(partial(asked.ask, needed))}
            bought, classes = self.answers.held, dataset.classes
        else:
            outcome = from_first_rank(partial(self._evaluate, built, answers))
            bought, classes = built.ledger.bought, built.policy.task.classes
            outcome["warnings"] += _abstentions(built, answers, dataset.reference == "expert")
            asked.close()
        outcome["timings"] = self.timings() | (fitter.seconds if fitter else {})
        outcome["stages"] = fitter.stages if fitter else []
        return from_first_rank(partial(self._record, outcome, bought, classes))

    def _evaluate(self, built: Built, answers: np.ndarray) -> dict[str, Any]:
        """Score the policy, and store it with its decisions and its verdict."""
        policy, dataset, config = built.policy, self.dataset, self.run.config
        policy.metadata.config = {k: v for k, v in config.items() if k not in _WITH_PATHS}
        if config["data"].get("abstain") is not None:
            policy.metadata.abstentions = list(as_names(config["data"]["abstain"]))
        if len(id_columns := as_names(config["data"].get("id"))) > 1:
            policy.metadata.joint_id = [*id_columns]
        fitted = [dataset.train, dataset.validation]
        if dataset.reference == "expert":
            # The certificate's sample takes the place of the test cases.
            fitted = [dataset.train]
            validation, test = None, against_the_expert(policy, built.validation)
        else:
            validation, test = _on_validation(built, dataset), _on_test(built, dataset, answers)
        if dataset.preprocessing and policy.metadata.fitted_cases:
            write_fitted_ids(self.run.folder / FITTED_FILE, policy, *fitted)
        results = store_results(
            self.run.folder,
            validation,
            test.warning_of(*dataset.warnings),
            listed=len(dataset.test) or None,
            asks_a_person=isinstance(self.asked, PersonAnswers),
        )
        results |= {"status": "finished", "selection_cost": policy.metadata.selection_cost}
        if built.combining is not None:
            results["combining"] = test.beside(built.combining)
        results["rounds"] = []
        if built.rounds:
            from deferkit.policy.learning_curve import learning_curve

            rule = self.recipe.rule
            results["rounds"] = learning_curve(policy, rule, built.rounds, dataset.test, answers)
        return results

    def _record(self, outcome: dict[str, Any], bought: Answers, classes: tuple[str, ...]) -> Record:
        """The record is written last: once it says "finished", every other file is whole."""
        run = self.run
        if self.metrics is not None:
            with suppress(OSError):
                self.metrics.flush()
                self.metrics.tracker.flush()
        self._write_answers(bought, classes)
        outcome |= {"code": self.code, "expert_answers_used": len(bought), "forced": run.forced}
        record = new_record(run.config, **outcome)
        write_record(run.folder, record)
        if record["status"] == "finished":
            mark_as_current(run.folder)
            shutil.rmtree(run.folder / STAGES_FOLDER, ignore_errors=True)
        return record

    def _write_answers(self, bought: Answers, classes: tuple[str, ...]) -> None:
        """The ledger by round, and then the test round, with who answered on the page."""
        splits = [self.dataset.split(name) for name in SPLITS]
        ids = np.concatenate([cases.ids for cases in splits])
        bought, reviewers = bought.then(self.asked.test_round), self.asked.reviewers
        split = np.repeat(SPLITS, [*map(len, splits)])[bought.rows]
        order = np.lexsort((bought.rounds, split == "test"))
        columns = {
            "id": ids[bought.rows],
            "expert": np.array(self.answers.experts, dtype=object)[bought.experts],
            "answer": np.array(answer_names(classes), dtype=object)[bought.values],
            "round": bought.rounds,
        }
        if reviewers is not None:
            columns["reviewer"] = np.array([reviewers.get(case, "") for case in columns["id"]])
        columns["split"] = split
        rows = zip(*(column[order].tolist() for column in columns.values()), strict=True)
        write_csv(self.run.folder / ANSWERS_FILE, [*columns], rows)


def _answers_of(expert: Expert) -> type[ExpertAnswers]:
    if isinstance(expert, FunctionExpert):
        from deferkit.review.function_answers import FunctionAnswers

        return FunctionAnswers
    return PersonAnswers if isinstance(expert, Person) else ExpertAnswers


def _abstentions(built: Built, tested: np.ndarray, by_agreement: bool) -> list[str]:
    """What the result must say if the expert could not tell on some of the run's cases."""
    tested = tested[tested != NO_ANSWER]
    given = np.append(built.ledger.bought.values, tested)
    if ABSTAINED not in given:
        return []
    name, effect = "in the test", "The model's answer stands on those, also for the expert alone"
    if by_agreement:
        tested, name = built.validation.labels, "for the certificate"
        effect = "On a kept case that counts as disagreement"
    passes = (given == ABSTAINED).sum()
    text = f"The expert could not tell on {passes:,} of {len(given):,} questions"
    if 0 < len(tested) < len(given):
        text += f", including {(tested == ABSTAINED).sum():,} of {len(tested):,} {name}"
    return [f"{text}. {effect}."]


def _on_validation(built: Built, dataset: Dataset) -> Evaluation:
    # Answers that a strategy chose are no random sample, so no metric is estimated from them.
    unchosen = built.ledger.bought.where(built.ledger.bought.rounds == 0)
    answers = unchosen.take(np.arange(len(dataset.train), unchosen.shape[0])).compact()
    cases = replace(built.validation, review_probability=None)
    return Evaluation.of(built.policy, cases, answers, baseline=False)


def _on_test(built: Built, dataset: Dataset, answers: np.ndarray) -> Evaluation:
    cases, slices = dataset.whole_test or (dataset.test, dataset.slices)
    padded = np.pad(answers, ((0, len(cases) - len(answers)), (0, 0)), constant_values=NO_ANSWER)
    return Evaluation.of(built.policy, cases, padded, slices)

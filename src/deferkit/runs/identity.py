"""Which run a config asks for. Working this out needs no torch, so finished runs cost nothing."""

import copy
import json
import re
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from deferkit.core.answer_store import STORES_FOLDER, AnswerStore, store_path
from deferkit.core.code_digests import own_digest, targets_in, users_digest
from deferkit.core.components import build
from deferkit.core.errors import UserError, require
from deferkit.core.files import plain
from deferkit.core.hashing import digest
from deferkit.core.records import Record
from deferkit.core.run_folder import (
    CONFIG_FILE,
    OUTDATED_FILE,
    POLICY_FILE,
    query_files,
    read_record,
)
from deferkit.core.settings import GROUPS, OPTIMIZER_KEYS, WITHOUT_EFFECT, Settings
from deferkit.data.source import DataSource
from deferkit.experts import Expert
from deferkit.preprocessing.encoders.files import encoder_settings

# Enough for the expert model to find an expert's strong classes.
DEFAULT_ACTIVE_BUDGET = 50
# The experts whose answers are not at hand.
ASKED = ("person", "function")


@dataclass(frozen=True)
class Run:
    """`config` is in normal form: defaults filled in, and None for keys that the method ignores.

    `code` holds the digests of deferkit and of each part that is the user's. `forced` marks the
    command that gave `force=true`, so that its jobs and requeues still reuse each other's work.
    """

    config: dict[str, Any]
    folder: Path
    code: dict[str, str] = field(default_factory=dict)
    forced: str | None = None

    @classmethod
    def of(
        cls,
        config: dict[str, Any],
        fingerprints: dict[str, str] | None = None,
        command: str | None = None,
    ) -> Self:
        """`fingerprints` lets a sweep read each data set once. `command` marks a sweep."""
        config = _normal_form(config)
        known = {} if fingerprints is None else fingerprints
        if config["data"].get("splitting") == "auto":
            place = json.dumps([config["output_dir"], config["data"]["path"]])
            known[place] = config["data"]["splitting"] = known.get(place) or _splitting(config)
        sources = json.dumps([config["data"], config["expert"]], sort_keys=True)
        if sources not in known:
            known[sources] = data_fingerprint(*sources_of(config))
        config["data_fingerprint"] = known[sources]
        words = [config[group].get("name", group) for group in ("data", "method", "model")]
        name = re.sub(r"[^\w.-]+", "_", "-".join([*map(str, words), f"seed{config['seed']}"]))
        code = code_of(config)
        folder = f"{name.lstrip('.')}-{digest([_what_matters(config), code])[:10]}"
        forced = (command or uuid.uuid4().hex) if config["force"] else None
        return cls(config, Path(config["output_dir"]).expanduser().resolve() / folder, code, forced)

    def record(self) -> Record | None:
        """The stored record if it is sound, and is no earlier result that is yet to be replaced."""
        try:
            record = read_record(self.folder)
        except UserError:
            return None
        if record["status"] != "finished":
            return record
        # A person may save their file once more after the run has put it away.
        is_outdated = query_files(self.folder) or (self.folder / OUTDATED_FILE).exists()
        is_own = self.forced in (None, record.get("forced"))
        is_whole = (self.folder / POLICY_FILE).is_file()
        return record if is_own and is_whole and not is_outdated else None

    def is_finished(self) -> bool:
        record = self.record()
        return record is not None and record["status"] == "finished"


def code_of(config: dict[str, Any]) -> dict[str, str]:
    parts = {key: users_digest(targets_in(value)) for key, value in _what_matters(config).items()}
    parts["encoder"] = encoder_settings(config["data"].get("encoder"))
    return {key: found[:16] for key, found in {"deferkit": own_digest(), **parts}.items() if found}


def sources_of(config: dict[str, Any], may_import: bool = True) -> tuple[DataSource, Expert]:
    source = build(config["data"], DataSource, "data", may_import=may_import)
    return source, build(config["expert"], Expert, "expert", may_import=may_import)


def data_fingerprint(source: DataSource, expert: Expert) -> str:
    return digest([source.fingerprint(), expert.fingerprint()])[:16]


def _normal_form(given: dict[str, Any]) -> dict[str, Any]:
    config = copy.deepcopy(given)
    ignored = [
        k
        for group in GROUPS
        if isinstance(config.get(group), dict)
        for k in config[group].get("ignores", [])
    ]
    for group in GROUPS:
        is_there = isinstance(config.get(group), dict) or group in ignored
        require(is_there, f"{group} must be one of its group's choices.")
    # One setting has one place, under whichever name it was given.
    for key, own in OPTIMIZER_KEYS.items():
        if isinstance(config.get("optimizer"), dict) and key in config["optimizer"]:
            config[own] = config["optimizer"].pop(key)
    if isinstance(most := config["trainer"].get("max_epochs"), int) and most > 0:
        config["epochs"] = most
    # Read through Settings, alpha=1 and alpha=1.0 become the same run.
    config |= plain(asdict(Settings.of(config)))
    _without_labels(config)
    if config["label_fraction"] is None and config["label_budget"] is None:
        if "_target_" in config["active"] or config["expert"].get("name") in ASKED:
            config["label_budget"] = DEFAULT_ACTIVE_BUDGET
        else:
            config["label_fraction"] = 1.0
    for group, key in (("data", "path"), ("data", "root"), ("expert", "root")):
        if config[group].get(key) is not None:
            config[group][key] = str(Path(str(config[group][key])).expanduser().absolute())
    if routes := config["data"].get("routes"):
        paths = [routes] if isinstance(routes, str) else routes
        config["data"]["routes"] = [str(Path(path).expanduser().absolute()) for path in paths]
    if config["data"].get("probabilities") or config["data"].get("prediction"):
        config["model"] = {
            "name": "given",
            "_target_": "deferkit.classifiers.PrecomputedClassifier",
        }
    return config | dict.fromkeys(ignored)


def _without_labels(config: dict[str, Any]) -> None:
    """Choose the kind of table, and refuse what has no meaning without labels."""
    data, active, expert = config["data"], config["active"].get("name"), config["expert"]
    if config["agreement"] is not None:
        require(data.get("name") == "table", "agreement needs a table of cases. Use data=table.")
        require(
            active in ("margin", "random", "none"),
            "With agreement, questions are chosen by active=margin or active=random.",
        )
        require(
            expert.get("name") in ("column", *ASKED) and not expert.get("test_answers"),
            "With agreement, the expert is a column, a person or a function, and there are no test "
            "cases to ask about.",
        )
        data["_target_"] = "deferkit.data.tables.unlabelled.UnlabelledTable"
        config["active"] = {"name": "margin" if active == "margin" else "none"}
        return
    require(active != "margin", "active=margin is for runs with agreement. Use active=dod.")
    if data.get("model_correct"):
        Settings.of(config).refuse("data.model_correct", "combine", "max_error", "cost_matrix")
        require(
            (expert.get("name"), active, config["model"].get("name")) == ("column", "none", "auto")
            and config["method"].get("name") == "label_aware",
            "With data.model_correct, both outcomes come from the table and the router is a ridge "
            "regression. It takes no questions, and only model=auto with method=label_aware.",
        )
        data["_target_"] = "deferkit.data.tables.outcomes.OutcomeTable"


def _splitting(config: dict[str, Any]) -> str:
    """A table keeps the splits of a person's answers, and of the runs that deferkit 0.1.0 made."""
    name, folder = Path(str(config["data"]["path"])).stem, Path(config["output_dir"]).expanduser()
    if (folder / STORES_FOLDER).is_dir():
        source = build(config["data"], DataSource, "data")
        if (store := store_path(folder, source.case_identity(config["seed"]))).is_file():
            return AnswerStore.read(store).splitting
        # The table may be one of these under another name.
        if any(
            AnswerStore.read(p).splitting == "stratified" for p in store.parent.glob("[!.]*.json")
        ):
            return "stratified"
    for path in folder.glob(f"*/{CONFIG_FILE}"):
        with suppress(OSError, ValueError, KeyError, TypeError):
            data = json.loads(path.read_text(encoding="utf-8"))["config"]["data"]
            if "splitting" not in data and Path(data["path"]).stem == name:
                return "stratified"
    return "stable"


def _what_matters(config: dict[str, Any]) -> dict[str, Any]:
    kept = copy.deepcopy(config)
    for group, _, key in (name.rpartition(".") for name in WITHOUT_EFFECT):
        (kept[group] if group else kept).pop(key, None)
    return kept

"""Opening a finished run: its record, its networks and its splits."""

from collections.abc import Collection, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from torch import nn

from deferkit.core.cases import Dataset
from deferkit.core.code_digests import targets_in
from deferkit.core.components import require_trusted
from deferkit.core.errors import require
from deferkit.core.run_folder import newest_run, read_record
from deferkit.data.splitting import restricted
from deferkit.policy.policy import Policy
from deferkit.runs.identity import data_fingerprint, sources_of

_KEYS_WITH_CODE = "factory", "arguments", "datamodule"


class FinishedRun:
    """A finished run's `folder`, `record` and `policy`, with its networks and its splits.

    Args:
        path: A run's folder, or an `output_dir` for its newest run.
        trusted: Your own modules that the run's data may come from.

    Example:
        >>> import deferkit
        >>> run = FinishedRun(deferkit.train(["data=interval", "method=staged", "epochs=1"]))
        >>> len(run.dataset().test), run.classifier.head.out_features
        (1000, 2)
    """

    def __init__(self, path: str | PathLike[str], trusted: Collection[str] = ()) -> None:
        self.folder, self._trusted = newest_run(Path(path)), tuple(trusted)
        self.policy, self.record = Policy.load(self.folder), read_record(self.folder)

    @property
    def classifier(self) -> Any:
        """A network that takes raw inputs to class logits, or else a table's `Classifier`."""
        scorer: Any = self.policy.scorer
        return self.policy.classifier or scorer.classifier

    @property
    def rejector(self) -> nn.Module | None:
        """None if the method has no rejector network, or with `rejector=shared`."""
        return getattr(self.policy.scorer, "rejector", None)

    def dataset(self, moved_to: str | PathLike[str] | None = None) -> Dataset:
        """The exact `train`, `validation` and `test` cases. It refuses data that has changed."""
        return dataset_of(self.record["config"], fspath(moved_to or ""), self._trusted)


def dataset_of(config: dict[str, Any], moved_to: str | None, trusted: Sequence[str]) -> Dataset:
    described = {group: dict(config[group]) for group in ("data", "expert")}
    for settings in described.values():
        for key in {"path", "root"} & settings.keys() if moved_to else ():
            settings[key] = moved_to
    called = {key: described["data"].get(key) for key in _KEYS_WITH_CODE}
    require_trusted(targets_in(called), trusted)
    source, expert = sources_of(described, may_import=False)
    path = described["data"].get("path")
    require(
        path is None or Path(path).exists(),
        f"The run's data is not at {path}. Say where it is with --data PATH.",
    )
    require(
        data_fingerprint(source, expert) == config["data_fingerprint"],
        "The data has changed since the run was trained, so its held-out cases are no longer "
        "known. Give the original with --data PATH, or train again.",
    )
    return restricted(source.load(config["seed"]), expert.covers, config["seed"])

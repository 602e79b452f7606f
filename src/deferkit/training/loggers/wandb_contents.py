"""What a wandb run holds beside its curves: the config, tables and the policy."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from deferkit.core.records import ANSWERS_FILE, POLICY_FILE, Record
from deferkit.sheets.writing import unguard

_NAMED_GROUPS = ("data", "expert", "method", "loss", "model", "rejector", "active")


def config_of(config: dict[str, Any]) -> dict[str, Any]:
    """The whole config, and flat keys to group and plot by."""
    names = {f"{group}_name": (config.get(group) or {}).get("name") for group in _NAMED_GROUPS}
    model = config.get("model") or {}
    return config | names | {"width": model.get("width", model.get("channels"))}


def sizes_of(record: Record) -> dict[str, int]:
    """More keys for the config, known only once the networks are built."""
    return {f"{part}_parameters": count for part, count in record.get("parameters", {}).items()}


def queries_in(folder: Path) -> list[dict[str, Any]]:
    """The answers that a strategy chose to buy, in order."""
    with (folder / ANSWERS_FILE).open(encoding="utf-8", newline="") as file:
        return [
            {name: unguard(cell) for name, cell in row.items()} | {"round": int(row["round"])}
            for row in csv.DictReader(file)
            if row["round"] != "0"
        ]


def tables_of(record: Record, queries: list[dict[str, Any]]) -> Iterator[tuple[str, Any]]:
    import wandb

    tables: dict[str, Any] = {name: record.get(name) for name in ("rounds", "coverage_curve")}
    for name, rows in (tables | {"queries": queries}).items():
        if rows:
            cells = [list(row.values()) for row in rows]
            yield f"tables/{name}", wandb.Table(columns=list(rows[0]), data=cells)


def policy_in(folder: Path, run_id: str, record: Record) -> Any:
    import wandb

    metadata = {"run": folder.name, "test": record["test"]}
    artifact = wandb.Artifact(f"policy-{run_id}", type="model", metadata=metadata)
    # Or the client would keep a copy of every policy in its cache.
    artifact.add_file(str(folder / POLICY_FILE), skip_cache=True)
    return artifact

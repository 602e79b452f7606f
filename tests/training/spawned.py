"""Buys answers on ranks that Lightning starts, and notes what the parent process then holds."""

import json
import sys
from functools import partial
from pathlib import Path

from pytorch_lightning import Trainer
from torch import nn

from deferkit import IntervalDataModule, JointModule, QueryCallback
from tests.support import QUIET


def ask(log, positions):
    with log.open("a") as file:
        print(*positions, file=file)
    return positions % 2


if __name__ == "__main__":
    for strategy in ("ddp_fork", "ddp_spawn"):
        path = Path(sys.argv[1], f"{strategy}.json")
        # So many cases that the state does not fit in a pipe.
        data = IntervalDataModule(cases=30_000, label_fraction=0, batch_size=10_000)
        queries = QueryCallback(partial(ask, path.with_suffix(".asked")), budget=10)
        trainer = Trainer(max_epochs=2, devices=2, strategy=strategy, callbacks=[queries], **QUIET)
        trainer.fit(JointModule(nn.Linear(1, 2), nn.Linear(1, 1)), datamodule=data)
        rows = sorted(data.ledger.bought.rows.tolist())
        path.write_text(json.dumps({"rows": rows, **queries.rounds[-1]}))

"""A user's plain Lightning script on two ranks. It may kill both just after paying for answers."""

import json
import os
import signal
import sys
from pathlib import Path

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import ModelCheckpoint
from torch import nn

from deferkit import DeferralDataModule, DoD, JointModule, QueryCallback
from deferkit.losses import CrossEntropyLoss
from deferkit.modules import Optimisation
from tests.support import QUIET, blobs

folder, die_at = Path(sys.argv[1]), int(sys.argv[2])
DATA = blobs(spread=2.0)


def ask(positions):
    with (folder / "paid.txt").open("a") as paid:
        paid.write("".join(f"{position}\n" for position in positions))
    labels = DATA.train.labels[positions]
    return labels * (labels < 2)


class Dying(DoD):
    def batch_size(self, used, budget):
        # At 25 answers, one of an epoch's two rounds is paid for and no checkpoint has it.
        if len(data.ledger) == die_at and trainer.is_global_zero:
            os.killpg(0, signal.SIGKILL)
        return super().batch_size(used, budget)


torch.manual_seed(0)
data = DeferralDataModule(DATA)
module = JointModule(nn.Linear(6, 4), nn.Linear(6, 1), CrossEntropyLoss(), Optimisation(0.05))
queries = QueryCallback(ask, Dying(), budget=40, answers_file=folder / "answers.json")
saving = ModelCheckpoint(folder, "last", save_on_train_epoch_end=True, enable_version_counter=False)
options = QUIET | {"enable_checkpointing": True, "devices": 2, "strategy": "ddp"}
trainer = Trainer(max_epochs=4, callbacks=[queries, saving], **options)
last = folder / "last.ckpt"
trainer.fit(module, datamodule=data, ckpt_path=last if last.exists() else None, weights_only=True)
gain = module(torch.from_numpy(DATA.test.inputs)).gain
seen = {"ledger": list(data.ledger.entries()), "gain": gain.tolist()}
(folder / f"rank{trainer.global_rank}.json").write_text(json.dumps(seen))

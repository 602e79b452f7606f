"""Fifty chosen answers, asked for between epochs while the networks train."""

import torch
from pytorch_lightning import Trainer
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import TensorDataset, random_split

from deferkit import DeferralDataModule, DoD, JointModule, QueryCallback
from deferkit.losses import CrossEntropyLoss

torch.manual_seed(0)
images, labels = map(torch.tensor, load_digits(return_X_y=True))
train, validation, test = random_split(TensorDataset(images / 8 - 1, labels), [0.6, 0.15, 0.25])


def expert(truth):
    """Simulated: right on the digits 0 to 4, and wrong on the rest."""
    return torch.where(truth < 5, truth, 0)


def ask(positions):
    return expert(labels[train.indices][positions])


data = DeferralDataModule.from_datasets(train, validation, test, classes=10, batch_size=64)
classifier = nn.Sequential(nn.Linear(64, 3), nn.Tanh(), nn.Linear(3, 10))
rejector = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 1))
module = JointModule(
    classifier,
    rejector,
    CrossEntropyLoss(alpha=0),
    optimizer=lambda p: torch.optim.Adam(p, lr=0.02),
)
queries = QueryCallback(ask, DoD(), budget=50)

trainer = Trainer(max_epochs=30, callbacks=[queries], devices=1, logger=False)
trainer.fit(module, datamodule=data)

batches = trainer.predict(module, datamodule=data)
prediction, defer = (torch.cat([b[key] for b in batches]).cpu() for key in ("prediction", "defer"))
truth = labels[test.indices]
team = (torch.where(defer, expert(truth), prediction) == truth).float().mean()
print(f"{len(data.ledger)} answers; the team gets {team:.1%} and defers {defer.float().mean():.0%}")

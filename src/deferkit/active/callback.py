"""The Lightning callback that runs the query loop between epochs."""

from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from torch import nn

from deferkit.core.errors import UserError
from deferkit.data.datamodule import DeferralDataModule
from deferkit.deferral.ledger import Oracle
from deferkit.deferral.pool_view import PoolView
from deferkit.deferral.query_loop import QueryLoop
from deferkit.deferral.rule import Rule
from deferkit.deferral.strategies.base import QueryStrategy


class QueryCallback(Callback):
    """Asks the oracle for one batch of answers after each epoch, and training goes on with them.

    It looks at the pool through the module's `classifier` as it stands in each round, or through a
    fixed `view`. Questions begin once `start_epoch` epochs are done; with 0, before the first.
    `rounds` holds the answers used and the share of the pool in disagreement after each round.
    """

    def __init__(
        self,
        oracle: Oracle,
        strategy: QueryStrategy,
        budget: int,
        *,
        start_epoch: int = 0,
        rule: Rule | None = None,
        view: PoolView | None = None,
    ) -> None:
        self.oracle, self.strategy, self.budget = oracle, strategy, budget
        self.start_epoch, self.rule, self.view = start_epoch, rule, view
        self.rounds: list[dict[str, float]] = []
        self.finished = False

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        data = getattr(trainer, "datamodule", None)
        if not isinstance(data, DeferralDataModule):
            raise UserError("QueryCallback needs trainer.fit(…, datamodule=DeferralDataModule(…)).")
        self.loop = QueryLoop(data, self.oracle, self.strategy, self.budget, self.rule)
        data.ledger_grows = True
        # Without this, Lightning goes on serving the answers it had at the start.
        trainer.reload_dataloaders_every_n_epochs = 1  # type: ignore[attr-defined]

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.start_epoch == 0 and not self.rounds:
            self._ask(pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.current_epoch + 1 >= self.start_epoch and not self.finished:
            # An answer bought after the last epoch would never be trained on.
            self._ask(pl_module, last=trainer.current_epoch + 1 == trainer.max_epochs)
            for name in ("answers_used", "disagreement"):
                pl_module.log(name, float(self.rounds[-1][name]), rank_zero_only=True)

    def state_dict(self) -> dict[str, Any]:
        return {"rounds": self.rounds, "finished": self.finished}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.rounds, self.finished = list(state_dict["rounds"]), state_dict["finished"]

    def _ask(self, module: LightningModule, last: bool = False) -> None:
        view = self.view or PoolView(_classifier_of(module), self.loop.data)
        number, used, disagreement, _ = self.loop.latest(view)
        self.rounds = [entry for entry in self.rounds if entry["round"] != number]
        self.rounds.append({"round": number, "answers_used": used, "disagreement": disagreement})
        if not last:
            self.finished = not self.loop.step(view)


def _classifier_of(module: LightningModule) -> nn.Module:
    classifier = getattr(module, "classifier", None)
    if not isinstance(classifier, nn.Module):
        raise UserError("QueryCallback needs a module with a `classifier`, or else a `view`.")
    return classifier

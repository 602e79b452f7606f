"""Lightning's own verbs work on deferkit's modules."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from pytorch_lightning import Trainer
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from deferkit import DeferralDataModule, JointModule, UserError
from deferkit.core import Costs
from deferkit.data import oracle_of
from deferkit.deferral import Rule
from deferkit.experts import ClassSubsetExpert
from deferkit.losses import CrossEntropyLoss, OneVsAllLoss
from deferkit.modules import ClassifierModule, ExpertModule, Optimisation, TriageModule
from deferkit.networks import MLP
from tests.support import QUIET, blobs

DATA, EXPERT = blobs(spread=2.0), ClassSubsetExpert(k=2)
ANSWERS = EXPERT.answers(DATA, "test", 0)[:, 0]
FAST = Optimisation(0.05)


def trained(make, **options):
    data = DeferralDataModule(DATA, **options)
    data.buy(oracle_of(DATA, EXPERT))
    module = make(MLP(width=8).classifier(data.task), MLP(width=5).rejector(data.task))
    trainer = Trainer(max_epochs=3, **QUIET)
    trainer.fit(module, datamodule=data)
    return trainer, module, data


def joint(classifier, rejector):
    return JointModule(classifier, rejector, OneVsAllLoss(), FAST, Rule(Costs((0.1,))))


def test_the_test_figures_follow_from_the_predictions():
    trainer, module, data = trained(joint, test_answers=ANSWERS)
    batches = trainer.predict(module, datamodule=data)
    prediction, defer = (
        np.concatenate([b[key] for b in batches]) for key in ("prediction", "defer")
    )
    team = np.mean(np.where(defer, ANSWERS, prediction) == DATA.test.labels)
    (figures,) = trainer.test(module, datamodule=data, verbose=False)
    assert 0 < defer.mean() < 1
    assert figures["test_team_accuracy"] == pytest.approx(team)
    assert figures["test_cost"] == pytest.approx(1 - team + 0.1 * defer.mean())
    assert figures["test_coverage"] == pytest.approx(1 - defer.mean())

    plain = DataLoader(
        TensorDataset(*map(torch.tensor, (DATA.test.inputs, DATA.test.labels, ANSWERS))), 50
    )
    assert trainer.test(module, plain, verbose=False) == [pytest.approx(figures)]


@pytest.mark.parametrize("known", [0, 1])
def test_without_test_answers_no_team_figure_is_guessed(known):
    answers = np.where(np.arange(len(ANSWERS)) < known, ANSWERS, -1)
    trainer, module, data = trained(joint, test_answers=answers)
    (figures,) = trainer.test(module, datamodule=data, verbose=False)
    assert figures.keys() == {"test_classifier_accuracy", "test_coverage"}


@pytest.mark.parametrize(
    "make",
    [
        joint,
        lambda classifier, _: ClassifierModule(classifier, FAST),
        lambda _, rejector: ExpertModule(rejector, FAST),
        lambda classifier, _: TriageModule(classifier, 0.3, FAST),
    ],
)
def test_a_checkpoint_loads_with_no_arguments_and_validates_the_same(make, tmp_path):
    trainer, module, data = trained(make)
    last = module.figures["validation_cost"]
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    again = type(module).load_from_checkpoint(tmp_path / "last.ckpt")
    assert again.settings() == module.settings()
    (figures,) = Trainer(**QUIET).validate(again, datamodule=data, verbose=False)
    assert figures["validation_cost"] == pytest.approx(last)
    predictions = [Trainer(**QUIET).predict(each, datamodule=data) for each in (module, again)]
    torch.testing.assert_close(*predictions)


def test_a_users_own_networks_are_passed_to_load_from_checkpoint(tmp_path):
    trainer, module, _ = trained(
        lambda *_: JointModule(nn.Linear(6, 4), nn.Linear(6, 1), CrossEntropyLoss())
    )
    trainer.save_checkpoint(path := tmp_path / "last.ckpt")
    with pytest.raises(UserError, match="classifier=…"):
        JointModule.load_from_checkpoint(path)
    again = JointModule.load_from_checkpoint(
        path, classifier=nn.Linear(6, 4), rejector=nn.Linear(6, 1)
    )
    torch.testing.assert_close(again.state_dict(), module.state_dict())


@pytest.mark.parametrize(("answers", "sizes"), [(None, [299, 299, 300]), (1, [2])])
def test_batch_normalisation_never_meets_a_batch_of_one(answers, sizes):
    seen, network = [], nn.Sequential(nn.Linear(6, 4), nn.BatchNorm1d(4))
    network.register_forward_hook(
        lambda layer, x, _: seen.append(len(x[0])) if layer.training else None
    )
    shorter = DATA.train.take(slice(898))
    data = DeferralDataModule(
        replace(DATA, train=shorter), batch_size=299, answered_only=bool(answers)
    )
    data.buy(oracle_of(replace(DATA, train=shorter), EXPERT), label_budget=answers)
    Trainer(max_epochs=1, **QUIET).fit(ClassifierModule(network), datamodule=data)
    assert seen == sizes


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ((nn.Linear(6, 5), nn.Linear(6, 1), CrossEntropyLoss()), r"classifier .* \(N, 4\)"),
        ((nn.Linear(6, 4), nn.Linear(6, 2), CrossEntropyLoss()), r"rejector .* \(N, 1\)"),
        ((nn.Linear(6, 4), nn.Linear(6, 1), nn.CrossEntropyLoss()), "no deferral loss"),
        ((nn.Linear(6, 4), nn.Linear(6, 1), CrossEntropyLoss(), torch.optim.SGD), "optimizer="),
    ],
)
def test_parts_that_do_not_fit_are_named(arguments, phrase):
    with pytest.raises(UserError, match=phrase):
        trained(lambda *_: JointModule(*arguments))


def test_a_network_may_view_its_batch_of_images():
    class Viewing(nn.Linear):
        def forward(self, images):
            return super().forward(images.view(len(images), -1))

    labels = torch.arange(40) % 2
    images = TensorDataset(torch.rand(40, 3, 4, 4) + 4 * labels.view(-1, 1, 1, 1) - 2, labels)
    data = DeferralDataModule.from_datasets(images, images, classes=2, batch_size=8)
    module = ClassifierModule(Viewing(48, 2), FAST)
    Trainer(max_epochs=2, **QUIET).fit(module, datamodule=data)
    assert torch.equal(module(images.tensors[0]).argmax(dim=1), labels)

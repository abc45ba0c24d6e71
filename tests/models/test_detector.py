"""The optimizer, schedule and loss settings, and checkpoints, all under a plain Lightning Trainer."""

import math
from functools import partial

import pytest
import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.nn import functional as F
from torch.optim import lr_scheduler

from models.classifier import Classifier
from models.detector import Detector
from models.errors import ModelError
from models.sequence import CNN3D

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
pytestmark = pytest.mark.filterwarnings("ignore")


def batch():
    images = torch.randint(256, (4, 3, 8, 8), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    numbers = dict.fromkeys(("track", "frame", "evaluation"), torch.zeros(4, dtype=torch.long))
    return {"images": images, "label": torch.tensor([0, 1, 0, 1]), "video": torch.arange(4), **numbers}


class Tiny(Detector):
    def __init__(self, width=2, activation=nn.ReLU, **optimisation):
        super().__init__(**optimisation)
        torch.manual_seed(0)
        self.activation = activation()
        self.set_network(nn.ModuleDict({"body": nn.Linear(192, width), "head": nn.Linear(width, 1)}))

    def forward(self, batch):
        return self.network.head(self.activation(self.network.body(batch["images"].flatten(1) / 255)))[:, 0]

    def validation_step(self, batch):
        return torch.zeros(4)  # The validation loss never falls.


class Rates(Callback):
    def __init__(self):
        self.seen = []

    def on_train_batch_start(self, trainer, *_):
        self.seen.append(trainer.optimizers[0].param_groups[0]["lr"])


def fit(model, epochs, steps=1, resume=None, save=False):
    rates, loader = Rates(), partial(torch.utils.data.DataLoader, batch_size=None)
    saving = [ModelCheckpoint(".", "{epoch}", save_top_k=-1, auto_insert_metric_name=False)] if save else []
    trainer = Trainer(max_epochs=epochs, callbacks=[rates, *saving], enable_checkpointing=save, **QUIET)
    trainer.fit(model, loader([batch()] * steps), loader([batch()]), ckpt_path=resume, weights_only=True)
    return rates.seen


HALVING = partial(lr_scheduler.LambdaLR, lr_lambda=lambda count: 0.5**count)
SCHEDULES = [
    ({"lr_factors": (2.0, 0.4, 0.2)}, True, [2] * 4 + [0.4] * 4 + [0.2] * 4),
    ({"plateau": 2}, False, [1] * 6 + [0.1] * 4 + [0.01] * 2),
    ({"plateau": 2, "lr_factors": (1, 0.5)}, True, [1] * 6 + [0.05] * 4 + [0.005] * 2),
    ({"warmup": 0.25}, True, [1 / 3, 2 / 3] + [1] * 10),
    (
        {"scheduler": "cosine", "warmup": 1 / 3, "plateau": 1},
        True,
        [0.25, 0.5, 0.75, 1] + [(1 + math.cos(math.pi * step / 8)) / 2 for step in range(8)],
    ),
    ({"scheduler": "linear"}, True, [1 - step / 12 for step in range(12)]),
    ({"scheduler": HALVING, "scheduler_interval": "step"}, False, [0.5**step for step in range(12)]),
    ({"scheduler": HALVING, "warmup": 1 / 3}, True, [0.25, 0.5, 0.75, 1, 1, 1, 0.5, 0.5, 0.25, 0.25, 0.125, 0.125]),
    ({"scheduler": partial(lr_scheduler.ReduceLROnPlateau, factor=0.5, patience=2)}, False, [1] * 8 + [0.5] * 4),
]


@pytest.mark.parametrize(("settings", "depends_on_length", "factors"), SCHEDULES)
def test_schedule_gives_its_rates_and_resumes_exactly(settings, depends_on_length, factors):
    whole, resumed = Tiny(lr=0.01, **settings), Tiny(lr=0.01, **settings)
    rates = fit(whole, epochs=6, steps=2, save=True)
    assert rates == pytest.approx([0.01 * factor for factor in factors])
    assert fit(resumed, epochs=6, steps=2, resume="1.ckpt") == rates[4:]
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert whole.schedule_depends_on_length == depends_on_length


@pytest.mark.parametrize("settings", [{"lr_factors": (1.0, 0.4, 0.2)}, {"plateau": 2}])
def test_checkpoint_whose_schedule_was_run_by_callbacks_resumes(settings):
    rates = fit(Tiny(lr=0.01, **settings), epochs=6, save=True)
    old = torch.load("1.ckpt") | {"lr_schedulers": []}
    old["callbacks"] = {"CutOnPlateau": {"lowest": F.softplus(torch.zeros(())).item(), "waited": 1}}
    group = old["optimizer_states"][0]["param_groups"][0]
    group.pop("initial_lr", None)
    group["lr"] = 0.01
    torch.save(old, "old.ckpt")
    assert fit(Tiny(lr=0.01, **settings), epochs=6, resume="old.ckpt") == pytest.approx(rates[2:])


def test_sequence_models_step_their_rate_down_twice():
    assert CNN3D(size=8, frames=8, width=1).schedule.lr_factors == (1.0, 0.4, 0.2)


def test_scheduler_that_takes_the_length_of_the_training_is_given_it():
    model = Tiny(scheduler=partial(lr_scheduler.OneCycleLR, max_lr=0.5, pct_start=0.5, anneal_strategy="linear"))
    assert fit(model, epochs=3, steps=2) == pytest.approx([0.02, 0.26, 0.5, 1 / 3, 1 / 6, 0], abs=1e-5)
    assert model.schedule_depends_on_length


@pytest.mark.parametrize("name", ["optimizer", "scheduler"])
def test_callable_that_cannot_be_built_is_named_before_training(name):
    wrong = {"optimizer": partial(torch.optim.Adam, betas=(2.0, 2.0)), "scheduler": lr_scheduler.StepLR}
    with pytest.raises(ModelError, match=f"model.{name} cannot be built: .*(beta|step_size)"):
        Tiny(**{name: wrong[name]}).check_optimizer()


def test_callable_optimizer_gets_the_rate_unless_it_has_its_own_and_parts_get_their_share():
    groups = Tiny(optimizer=torch.optim.NAdam, lr=0.5, lr_scales={"body": 0.1, "body.bias": 0}).build_optimizer()
    assert [(group["lr"], len(group["params"])) for group in groups.param_groups] == [(0.05, 1), (0, 1), (0.5, 2)]
    for optimizer in (partial(torch.optim.NAdam, lr=0.25), lambda groups: torch.optim.SGD(groups, lr=0.25)):
        model = Tiny(optimizer=optimizer, lr_scales={"network.head": 2})
        assert [group["lr"] for group in model.build_optimizer().param_groups] == [0.25, 0.5]
        assert "model.lr is not used" in model.remarks[0]
    with pytest.raises(ModelError, match=r"names bod, .* body, head"):
        Tiny(lr_scales={"bod": 0.1}).build_optimizer()


def test_fused_sgd_moves_like_the_plain_one_when_the_scaler_skips_the_first_step(monkeypatch):
    monkeypatch.setattr(torch, "empty_like", lambda tensor, **_: torch.full_like(tensor, 1e4))
    fused, plain = Tiny(), Tiny(optimizer=partial(torch.optim.SGD, momentum=0.9))
    for model in (fused, plain):
        optimizer, scaler = model.build_optimizer(), torch.amp.GradScaler("cpu")
        for overflow in (math.inf, 1, 1):
            optimizer.zero_grad()
            scaler.scale(model.loss(batch()) * overflow).backward()
            scaler.step(optimizer)
            scaler.update()
    assert fused.build_optimizer().defaults["fused"]
    torch.testing.assert_close(fused.state_dict(), plain.state_dict())


def test_losses_have_their_textbook_values():
    logits, labels = torch.tensor([-1.0, 2.0, 0.5, -3.0]), batch()["label"]
    right = torch.where(labels == 1, logits.sigmoid(), 1 - logits.sigmoid())
    smoothed = -(0.9 * right.log() + 0.1 * (1 - right).log())
    cases = [("bce", -right.log()), ("focal", -((1 - right) ** 2) * right.log())]
    for loss, expected in [*cases, (nn.CrossEntropyLoss(label_smoothing=0.2), smoothed)]:
        torch.testing.assert_close(Tiny(loss=loss).label_loss(logits, batch()), expected.mean())


class WithAuxiliary(Tiny):
    def losses(self, batch):
        self.log_mean("fakes", batch["label"].float().mean(), batch)
        return {"label": self.label_loss(self(batch), batch), "size": self.network.head.weight.square().sum()}


def test_named_losses_are_weighted_in_the_sum_and_logged_unweighted():
    model = WithAuxiliary(loss_weights={"size": 3})
    label = F.binary_cross_entropy_with_logits(model(batch()), batch()["label"].float()).item()
    size = model.network.head.weight.square().sum().item()
    fit(model, epochs=1)
    logged = {name: value.item() for name, value in model.trainer.callback_metrics.items() if "train" in name}
    expected = {"train_label": label, "train_size": size, "train_loss": label + 3 * size, "train_fakes": 0.5}
    assert logged == pytest.approx(expected)
    with pytest.raises(ModelError, match="losses are: label, size"):
        WithAuxiliary(loss_weights={"sise": 3}).loss(batch())


def test_subclass_loads_from_its_checkpoint_without_its_training_objects():
    model = Tiny(5, loss=nn.BCEWithLogitsLoss(pos_weight=torch.tensor(2.0)), optimizer=torch.optim.NAdam)
    fit(model, epochs=1, save=True)
    assert torch.equal(Tiny.load_from_checkpoint("0.ckpt", weights_only=True)(batch()), model(batch()))
    other = Tiny.load_from_checkpoint("0.ckpt", loss=nn.BCEWithLogitsLoss(pos_weight=torch.tensor(3.0)))
    assert other.criterion.pos_weight == 3


def test_argument_that_cannot_be_stored_is_asked_for_and_not_replaced_by_its_default():
    fit(Tiny(activation=nn.Tanh), epochs=1, save=True)
    with pytest.raises(ModelError, match="Pass activation= again"):
        Tiny.load_from_checkpoint("0.ckpt")
    assert isinstance(Tiny.load_from_checkpoint("0.ckpt", activation=nn.Tanh).activation, nn.Tanh)


def test_loading_a_checkpoint_needs_no_starting_weights(tmp_path):
    import timm

    torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / "start.pth")
    model = Classifier(backbone="test_resnet", size=8, weights=tmp_path / "start.pth", hidden=3)
    fit(model, epochs=1, save=True)
    (tmp_path / "start.pth").unlink()
    loaded = Classifier.load_from_checkpoint("0.ckpt")
    assert torch.equal(loaded.eval()(batch()), model.eval()(batch()))
    assert loaded.remarks == []

"""Activation checkpointing, cast frozen weights and compilation leave the gradients of a training step unchanged."""

import copy

import pytest
import torch
from lightning import Trainer
from torch import nn

from experiments.config.build import build_blank_model, build_datamodule
from experiments.config.compose import resolve
from models.detector import Detector
from models.errors import ModelError
from models.step import blocks, executor
from models.step.trace import trace_step

DEVICES = [
    "cpu",
    pytest.param(
        "cuda", marks=[pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]
    ),
]


def build_step(recipe, scale="smoke", batch_size=4, device="cpu", **model_settings):
    settings = {f"model.{name}": value for name, value in model_settings.items()}
    config = resolve({"experiment": recipe, "scale": scale, **settings})
    torch.manual_seed(0)
    batch_size = batch_size or config.samples["batch_size"]
    batch = build_datamodule(config).sampling.example(batch_size) | {"label": torch.arange(batch_size) % 2}
    return build_blank_model(config).to(device), {name: tensor.to(device) for name, tensor in batch.items()}


def run_step(model, batch, autocast=False, compute_loss=Detector.loss):
    """Return the gradients and the state dict after a backward pass, and the bytes that were saved for it."""
    torch.manual_seed(1)
    saved_bytes = []
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda x: saved_bytes.append(x.nbytes) or x, lambda x: x)
    with hooks, torch.autocast(model.device.type, torch.bfloat16, enabled=autocast):
        loss = compute_loss(model, batch)
    model.zero_grad()
    loss.backward()
    gradients = {name: value.grad for name, value in model.named_parameters() if value.requires_grad}
    return (gradients, model.state_dict()), sum(saved_bytes)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("recipe", "backbone"),
    [
        ("gend", "test_vit"),
        ("effort", "test_vit"),
        ("dianet_plus", "test_vit"),
        ("dianet", "resnet18"),
        ("sbi", "tf_efficientnet_b0"),
    ],
)
def test_checkpointing_keeps_the_gradients_and_the_batch_norm_statistics(recipe, backbone, device):
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        (expected, plain_bytes), (actual, checkpointed_bytes) = (
            run_step(*build_step(recipe, device=device, backbone=backbone, activation_checkpointing=flag))
            for flag in (False, True)
        )
    torch.testing.assert_close(actual, expected, **{"rtol": 1e-3, "atol": 1e-4} if device == "cuda" else {})
    assert checkpointed_bytes < 0.75 * plain_bytes


def test_checkpointing_is_refused_without_repeated_blocks():
    with pytest.raises(ModelError, match="activation_checkpointing"):
        run_step(*build_step("mesonet", activation_checkpointing=True))


class FourBlocks(Detector):
    class Block(nn.Sequential):
        def __init__(self):
            super().__init__(nn.Linear(16, 64, bias=False), nn.Tanh(), nn.Linear(64, 16, bias=False))

    def __init__(self, **settings):
        super().__init__(**settings)
        self.set_network(nn.Sequential(*(self.Block() for _ in range(4))))

    def forward(self, batch):
        return self.network(batch["images"]).sum(dim=1)


ROW_COUNT = 100_000
LARGE_BATCH = {"images": torch.zeros(ROW_COUNT, 16), "label": torch.zeros(ROW_COUNT)}


def test_estimate_matches_a_count_of_the_saved_tensors():
    # Each block saves 16 + 64 floats a row. The last block's backward pass adds two gradients of 64 floats.
    expected = ROW_COUNT * 4 * (4 * (16 + 64) + 2 * 64)
    assert trace_step(FourBlocks(), LARGE_BATCH, None).peak_bytes == pytest.approx(expected, rel=0.05)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("megabytes", "expected_counts"), [(200, [0]), (160, [2, 3]), (10, [4])])
def test_auto_checkpoints_as_many_blocks_as_the_memory_requires(megabytes, expected_counts, monkeypatch):
    monkeypatch.setattr(executor, "get_available_bytes", lambda _: megabytes * 1e6 / executor.USABLE_MEMORY_FRACTION)
    model = FourBlocks()
    trainer = Trainer(accelerator="cpu", fast_dev_run=True, enable_progress_bar=False, enable_model_summary=False)
    counts = []
    model.on_train_end = lambda: counts.append(model.step_executor.checkpoint_count)
    trainer.fit(model, torch.utils.data.DataLoader([LARGE_BATCH], batch_size=None))
    assert counts[0] in expected_counts
    assert counts[0] == 4 or trace_step(model, LARGE_BATCH, None, counts[0]).peak_bytes <= megabytes * 1e6


def test_estimate_covers_synchronised_batch_norm():
    model, batch = build_step("dianet")
    expected = trace_step(model, batch, None).peak_bytes
    assert trace_step(nn.SyncBatchNorm.convert_sync_batchnorm(model), batch, None).peak_bytes == expected


def test_step_that_reads_values_has_no_estimate_and_leaves_the_model_unchanged(capfd):
    class Stateful(FourBlocks):
        def forward(self, batch):
            self.cached = super().forward(batch)
            return self.cached * (2 if self.cached.sum() > 0 else 1)

    model = Stateful()
    assert trace_step(model, LARGE_BATCH, None) is None
    assert (hasattr(model, "cached"), capfd.readouterr().err) == (False, "")


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["gend", "dianet_plus", "sbi", "dianet", "cnn_rnn", "model_a", "flow_variant_1"])
def test_estimate_of_a_paper_scale_recipe_fits_16_gb(recipe):
    model, batch = build_step(recipe, "paper", batch_size=None)
    trace = trace_step(model, batch, torch.bfloat16, len(blocks.find_blocks(model)))
    assert trace.peak_bytes < executor.USABLE_MEMORY_FRACTION * 15e9


@pytest.mark.parametrize("recipe", ["gend", "effort"])
def test_frozen_weights_are_cast_once_and_stay_float32_in_the_state_dict(recipe):
    model, batch = build_step(recipe, loss_weights={"uniformity": 1, "alignment": 1} if recipe == "gend" else None)
    expected, _ = run_step(copy.deepcopy(model), batch, True, lambda model, batch: sum(model.losses(batch).values()))
    weights, layer = [], model.network.body.blocks[0].mlp.fc1
    actual, _ = run_step(model, batch, autocast=True)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    layer.register_forward_hook(lambda layer, *_: weights.append(layer.weight))
    for _ in range(2):
        run_step(model, batch, autocast=True)
    assert weights[0] is weights[1]
    assert (weights[0].dtype, layer.weight.dtype) == (torch.bfloat16, torch.float32)


def test_cast_weight_follows_a_change_of_the_parameter():
    model, batch = build_step("gend")
    layer, weights = model.network.body.blocks[0].mlp.fc1, []
    run_step(model, batch, autocast=True)
    layer.register_forward_hook(lambda layer, *_: weights.append(layer.weight))
    nn.init.ones_(layer.weight)
    run_step(model, batch, autocast=True)
    assert (weights[-1] == 1).all()
    layer.requires_grad_()
    run_step(model, batch, autocast=True)
    assert layer.weight.grad.abs().sum() > 0


@pytest.fixture
def graphs(monkeypatch):
    """Collect the graphs that Dynamo traces, and run them without generating code. A graph break is an error."""
    graphs, compile_function = [], torch.compile

    def record_graph(graph, _inputs):
        graphs.append(graph)
        return graph.forward

    def compile_whole(function, mode, dynamic):
        return compile_function(function, backend=record_graph, dynamic=dynamic, fullgraph=True)

    monkeypatch.setattr(torch, "compile", compile_whole)
    yield graphs
    blocks.compile_function.cache_clear()
    torch.compiler.reset()


def test_compile_traces_a_repeated_block_once(graphs):
    torch.manual_seed(0)
    model, batch = FourBlocks(compile=True), {"images": torch.rand(4, 16), "label": torch.arange(4) % 2}
    expected, _ = run_step(
        copy.deepcopy(model), batch, compute_loss=lambda model, batch: model.losses(batch)["label_loss"]
    )
    torch.testing.assert_close(run_step(model, batch)[0], expected)
    assert len(graphs) <= 2  # The first block's input needs no gradient.
    assert not any("forward" in vars(module) for module in model.modules())


@pytest.mark.slow
@pytest.mark.parametrize(
    "recipe",
    [
        "dianet",
        "dianet_plus",
        "gend",
        "effort",
        "sbi",
        "efficientnet_b4",
        "f3net",
        "spsl",
        "xception",
        "flow",
        "flow_variant_1",
        "flow_variant_2",
        "flow_variant_3",
        "flow_variant_4",
        "frame_xception",
        "mesonet",
        "model_b",
        "cnn3d",
        "cnn_lstm",
        "cnn_rnn",
        "sequence_ensemble",
    ],
)
def test_training_step_is_one_graph_for_every_batch(recipe, graphs):
    config = resolve({"experiment": recipe, "scale": "smoke", "model.compile": "reduce-overhead"})
    model = build_blank_model(config)
    for batch in build_datamodule(config, config.training_corpora()).train_dataloader():
        model.loss(batch).backward()
    assert len(graphs) == 1

"""Several CPU ranks under DDP compute the gradients of one rank."""

import warnings

import pytest
import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

from experiments.launch.launcher import Devices, Launcher
from models.dianet_plus import DIANetPlus
from models.distributed import gather_batch
from models.gend import GenD
from models.sbi import SBI

VIT = {"backbone": "test_vit", "pretrained": False, "size": 48}


def compute_gradients():
    """Return the gradients of each model on a batch of 8, of which this rank takes its share."""

    class LossModule(nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def forward(self, batch):
            return self.model.loss(batch)

    rank, world_size = (distributed.get_rank(), 4) if distributed.is_initialized() else (0, 1)
    torch.manual_seed(0)
    images = torch.randint(256, (8, 48, 48, 3), dtype=torch.uint8).movedim(-1, 1).chunk(world_size)[rank]
    indices = torch.arange(len(images))
    batch = {"images": images, "label": indices % 2, "target": indices, "reference": indices ^ 1}
    # In eval mode, batch normalisation does not depend on the rank's share.
    models = [GenD(**VIT), DIANetPlus(**VIT), SBI(backbone="test_efficientnet", pretrained=False, size=48).eval()]
    for model in models:
        module = DistributedDataParallel(LossModule(model)) if world_size > 1 else LossModule(model)
        module(batch).backward()
    return [{name: value.grad for name, value in model.named_parameters() if value.requires_grad} for model in models]


def compute_gradients_on_rank():
    distributed.init_process_group("gloo")
    # Rank r has r + 1 rows of the value r + 1.
    rows = torch.full((distributed.get_rank() + 1,), distributed.get_rank() + 1.0)
    with warnings.catch_warnings(action="error", category=UserWarning):
        return compute_gradients(), gather_batch(rows)[0].tolist()


@pytest.mark.slow
def test_four_ranks_have_the_gradients_of_one_rank():
    with Launcher() as launcher:
        gradients, gathered_rows = launcher.run(Devices(4), compute_gradients_on_rank)
    torch.testing.assert_close(gradients, compute_gradients(), rtol=1e-3, atol=1e-5)
    assert gathered_rows == [1, 2, 2, 3, 3, 3, 4, 4, 4, 4]


def test_sbi_gradients_have_the_strides_of_the_ddp_buckets():
    model = SBI(backbone="test_efficientnet", pretrained=False, size=32)
    images = torch.randint(256, (4, 32, 32, 3), dtype=torch.uint8).movedim(-1, 1)
    model.loss({"images": images, "label": torch.arange(4) % 2}).backward()
    assert [value.grad.stride() for value in model.parameters()] == [value.stride() for value in model.parameters()]

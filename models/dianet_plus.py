"""DIANet+, our own detector: GenD on the target frame, plus a branch that compares it with its reference."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.detector import Batch, Logit, in_chunks
from models.dianet import DIANet, match_difference
from models.errors import ModelError
from models.explain import Explanation, grad_cam
from models.frame_network import State
from models.gend import GenD, sphere_losses
from models.tuning import normalise_length


class TimeBranch(nn.Module):
    """Scores how much a target's patches differ from their matches in its references."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.patches = nn.Sequential(nn.Conv2d(channels, width, 1), nn.GELU())
        self.head = Logit(2 * width, classes=1)
        # It adds nothing until it is trained, so a model that was trained on stills can score videos.
        nn.init.zeros_(self.head.linear.weight)
        nn.init.zeros_(self.head.linear.bias)

    def forward(self, maps: Tensor, target: Tensor, reference: Tensor) -> Tensor:
        """Map [N, C, H, W] maps, [B] targets and [B, K] references to [B] logits."""
        targets = target[:, None].expand_as(reference).flatten()
        patches = self.patches(match_difference(maps[targets], maps[reference.flatten()]))
        pooled = torch.cat([patches.mean((2, 3)), patches.amax((2, 3))], dim=1)
        return self.head(pooled.unflatten(0, reference.shape).mean(dim=1))


class DIANetPlus(GenD):
    """Its logit is the frame's own plus the time branch's. A target that is its own reference has only the first.

    The two are trained apart, each with its own loss, and no gradient passes from the time branch to the backbone.
    So `evaluation.interval=0` scores the very frame model that training without the branch would give.

    Args:
        width: The channels of the time branch.
        time_weight: Multiplies the time branch's logit in scoring.
        settings: See `GenD`. The further loss is `time_loss`.
    """

    def __init__(self, *, width: int = 64, time_weight: float = 1.0, **settings: Any) -> None:
        super().__init__(**settings)
        body = self.network.body
        if not hasattr(body, "cls_token") or min(body.patch_embed.grid_size) < 3:
            raise ModelError("DIANet+ needs a plain ViT as model.backbone, and a samples.size of 3 patches or more.")
        if width < 1 or time_weight < 0:
            raise ModelError("model.width must be 1 or more, and model.time_weight 0 or more.")
        self.network.time, self.time_weight = TimeBranch(body.embed_dim, width), time_weight

    def encode(self, images: Tensor) -> list[Tensor]:
        """Return each frame's unit vector [N, C], and its patches halfway through the backbone [N, C, H, W]."""
        body = self.network.body
        tokens, (middle,) = body.forward_intermediates(self.network.normalise(images), [(len(body.blocks) - 1) // 2])
        return [F.normalize(body.forward_head(tokens).float(), dim=1), normalise_length(middle.detach())]

    def branches(self, features: Tensor, maps: Tensor, target: Tensor, reference: Tensor) -> list[Tensor]:
        """Return the [B] logits of the frame, and those of the time branch, which are 0 without a reference."""
        reference = reference.reshape(target.shape[0], -1)
        has_reference = (reference != target[:, None]).any(dim=1)
        return [self.network.head(features[target]), self.network.time(maps, target, reference) * has_reference]

    def forward(self, batch: Batch) -> Tensor:
        pixels = batch["images"][0, 0].numel()
        encoded = in_chunks(self.training, pixels, self.encode, batch["images"])
        pairs = batch["target"], batch["reference"]
        frame, time = in_chunks(self.training, pixels, lambda *some: self.branches(*encoded, *some), *pairs)
        return frame + self.time_weight * time

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        features, maps = self.encode(batch["images"])
        frame, time = self.branches(features, maps, batch["target"], batch["reference"])
        losses = {"label_loss": self.label_loss(frame, batch), "time_loss": self.label_loss(time, batch)}
        return losses | sphere_losses(features[batch["target"]], batch["label"])

    sample = DIANet.sample

    @torch.enable_grad()
    def explain(self, sample: Batch) -> Explanation:
        """Explain the target frame's own logit."""
        return grad_cam(self.network, self.network, sample["images"][:1])

    def from_authors(self, state: State) -> State:
        """Start from a checkpoint of GenD, with a new time branch."""
        return super().from_authors(state) | self.network.time.state_dict(prefix="time.")

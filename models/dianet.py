"""DIANet (Hu et al., IJCAI 2021): is a target frame consistent with a reference frame of the same face?"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.backbone import Backbone
from models.detector import Batch, Detector, Logit, in_chunks
from models.errors import ModelError
from models.explain import Explanation, heat_map
from models.layers import as_positions, attend, normed_convolution
from models.tuning import Tuning

# Each region is a box around the mean of some landmarks: (their indices, width, height), in fractions of the crop.
# Left and right are as seen in the image.
REGIONS = {
    "left_eye": ((0,), 0.25, 0.25),
    "right_eye": ((1,), 0.25, 0.25),
    "nose": ((2,), 0.25, 0.25),
    "mouth": ((3, 4), 0.4, 0.25),
}
MATCH_SHARPNESS = 30.0


def as_map(positions: Tensor, side: int) -> Tensor:
    return positions.unflatten(1, (side, side)).permute(0, 3, 1, 2)


def region_boxes(landmarks: Tensor, regions: Sequence[str]) -> Tensor:
    """Map [B, 5, 2] landmarks to [B, regions, 4] boxes (x0, y0, x1, y1), all as fractions of the crop."""
    boxes = []
    for points, width, height in (REGIONS[name] for name in regions):
        x, y = (sum(landmarks[:, point] for point in points[1:]) + landmarks[:, points[0]]).div(len(points)).unbind(1)
        boxes.append(torch.stack([x - width / 2, y - height / 2, x + width / 2, y + height / 2], dim=1))
    return torch.stack(boxes, dim=1)


def pool_regions(features: Tensor, boxes: Tensor, side: int) -> Tensor:
    """Sample [B, C, H, H] features bilinearly on a grid in each of [B, R, 4] boxes, giving [B, R * side * side, C].

    This is RoIAlign with one sample a bin, as a matrix product: unlike torchvision's it is fast in bfloat16.
    """
    grid = features.shape[-1]
    centres = (torch.arange(side, device=boxes.device) + 0.5) / side
    places = boxes[..., :2, None] + (boxes[..., 2:] - boxes[..., :2])[..., None] * centres  # [B, R, 2, side]
    cells = (places * grid - 0.5).clamp(0, grid - 1)[..., None]
    across, down = (1 - (cells - torch.arange(grid, device=boxes.device)).abs()).clamp(min=0).unbind(2)
    weights = down[:, :, :, None, :, None] * across[:, :, None, :, None, :]  # [B, R, side, side, H, H]
    return weights.flatten(4).flatten(1, 3) @ as_positions(features)


class Bottleneck(nn.Module):
    """The paper's layer5, which brings the backbone's channels down to the branches' width."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        narrow = width // 4
        self.main = nn.Sequential(
            *normed_convolution(inputs, narrow, 1),
            nn.ReLU(inplace=True),
            *normed_convolution(narrow, narrow, 3),
            nn.ReLU(inplace=True),
            *normed_convolution(narrow, width, 1),
        )
        self.shortcut = nn.Sequential(*normed_convolution(inputs, width, 1))

    def forward(self, features: Tensor) -> Tensor:
        return (self.main(features) + self.shortcut(features)).relu_()


class GlobalCorrelation(nn.Module):
    """GCB: gate the target's features by what the reference shows at the matching places."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.affinity = nn.Linear(width, width, bias=False)
        self.features = nn.Linear(width, width)
        self.heatmaps = nn.Linear(width, width)

    def forward(self, target: Tensor, reference: Tensor) -> Tensor:
        """Map two [B, C, H, W] feature maps to the structure similarity map W1, [B, C, H', W']."""
        side, target, reference = target.shape[-1], as_positions(target), as_positions(reference)
        summary = attend(query=self.affinity(target), key=reference, value=reference)
        gated = self.features(target) * self.heatmaps(summary).sigmoid()
        return F.max_pool2d(as_map(gated, side), kernel_size=3, stride=2)


def match_difference(target: Tensor, reference: Tensor) -> Tensor:
    """Subtract from each position of the target its best match in the reference, and pool the result to W1's shape.

    Both are [B, C, H, W]. Matching is by cosine similarity, so content that has only moved gives zero.
    """
    side, target, reference = target.shape[-1], as_positions(target), as_positions(reference)
    match = attend(MATCH_SHARPNESS * F.normalize(target, dim=-1), F.normalize(reference, dim=-1), reference)
    return F.max_pool2d(as_map((target - match).abs(), side), kernel_size=3, stride=2)


class LocalAssociation(nn.Module):
    """LAB: a non-local block from the target's regions to the reference's, summed over the regions."""

    def __init__(self, width: int, side: int) -> None:
        super().__init__()
        self.side = side
        self.theta = nn.Linear(width, width)
        self.phi = nn.Linear(width, width, bias=False)  # The softmax would cancel a bias.
        self.g = nn.Linear(width, width)
        self.out = nn.Linear(width, width)

    def forward(self, target: Tensor, reference: Tensor) -> Tensor:
        """Map two [B, R * H' * W', C] sets of pooled regions to the local inconsistency L1, [B, C, H', W']."""
        joined = target + self.out(attend(query=self.theta(target), key=self.phi(reference), value=self.g(reference)))
        return as_map(joined.unflatten(1, (-1, self.side**2)).sum(dim=1), self.side)


class DIANetwork(nn.Module):
    """The plain network. A branch that is off is not built; with neither, the head sees the target's features."""

    def __init__(
        self,
        backbone: Backbone,
        width: int,
        gcb: bool,
        lab: bool,
        regions: Sequence[str],
        dropout: float,
        difference: bool,
    ) -> None:
        super().__init__()
        self.regions, self.difference = tuple(regions), difference
        self.backbone = backbone
        self.layer5 = Bottleneck(backbone.channels, width)
        self.gcb = GlobalCorrelation(width) if gcb else None
        self.lab = LocalAssociation(width, side=(backbone.grid - 1) // 2) if lab else None
        self.head = nn.Sequential(
            *normed_convolution(width * max(1, gcb + lab + difference), width, 3),
            nn.ReLU(inplace=True),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(width, 128),
            nn.ReLU(inplace=True),
            nn.Dropout(dropout),
            nn.Linear(128, 64),
            nn.ReLU(inplace=True),
            nn.Dropout(dropout),
            Logit(64, classes=2),
        )

    def encode(self, images: Tensor, landmarks: Tensor) -> list[Tensor]:
        """Encode each frame alone. Return its features V [N, C, H, W], and its pooled regions if LAB is on."""
        return self.with_regions(self.layer5(self.backbone(images)), landmarks)

    def with_regions(self, features: Tensor, landmarks: Tensor) -> list[Tensor]:
        if self.lab is None:
            return [features]
        return [features, pool_regions(features, region_boxes(landmarks, self.regions), self.lab.side)]

    def compare(self, target: Sequence[Tensor], reference: Sequence[Tensor]) -> Tensor:
        """Map encoded targets and their encoded references to [B] logits of fake."""
        branches = (self.gcb, self.lab)
        maps = [branch(*pair) for branch, *pair in zip(branches, target, reference, strict=False) if branch is not None]
        maps += [match_difference(target[0], reference[0])] if self.difference else []
        return self.head(torch.cat(maps, dim=1) if maps else target[0])

    def score(self, encoded: Sequence[Tensor], target: Tensor, reference: Tensor) -> Tensor:
        """Give each of [B] targets its mean logit over its references, [B] or [B, K]."""
        reference = reference.reshape(target.shape[0], -1)
        pairs = target[:, None].expand_as(reference).flatten(), reference.flatten()
        return self.compare(*([part[frames] for part in encoded] for frames in pairs)).view_as(reference).mean(dim=1)

    def forward(self, images: Tensor, landmarks: Tensor, target: Tensor, reference: Tensor) -> Tensor:
        """Score pairs given as positions in `images`. Each frame goes through the backbone once."""
        pixels = images[0, 0].numel()
        encoded = in_chunks(self.training, pixels, self.encode, images, landmarks)
        return in_chunks(self.training, pixels, lambda *pairs: [self.score(encoded, *pairs)], target, reference)[0]


class DIANet(Detector):
    """DIANet as a LightningModule, by default at the paper's size.

    Args:
        backbone: A timm name.
        pretrained: Start from the hub's weights for that name.
        weights: A local file to take the backbone's weights from instead.
        stage: Which of the backbone's feature maps to use. Later layers are not built.
        tuning: Which of the backbone's parameters are trained: all, the layer norms, or none.
        normalise_features: Give the backbone's vector at every position the same length.
        resize_features: Resize the feature map to the paper's grid of size / 8. A ViT's own grid is much cheaper.
        difference: Also give the head the difference between the target's features and their match in the reference.
        size: The input's side.
        width: The channels of V1 and V2.
        regions: The regions that LAB compares.
        optimisation: See `Detector`.
    """

    def __init__(
        self,
        *,
        backbone: str = "resnet50.a1_in1k",
        pretrained: bool = True,
        weights: str | Path | None = None,
        stage: int = -1,
        tuning: Tuning = "full",
        normalise_features: bool = False,
        resize_features: bool = True,
        difference: bool = False,
        size: int = 224,
        width: int = 256,
        gcb: bool = True,
        lab: bool = True,
        regions: str | Sequence[str] = tuple(REGIONS),
        dropout: float = 0.5,
        **optimisation: Any,
    ) -> None:
        super().__init__(**optimisation)
        regions = regions.split(",") if isinstance(regions, str) else regions
        if not set(regions) <= set(REGIONS) or (lab and not regions):
            raise ModelError(f"model.regions is {list(regions)}. Choose one or more of: {', '.join(REGIONS)}.")
        if size < 16 or width < 4 or not 0 <= dropout < 1:
            raise ModelError("DIANet needs a size of 16 or more, a width of 4 or more and a dropout from 0 to below 1.")
        encoder = Backbone(backbone, size, stage, pretrained, weights, tuning, normalise_features, resize_features)
        if encoder.grid < 3:
            raise ModelError(f"{backbone}'s feature map is {encoder.grid} wide; DIANet needs 3. Raise samples.size.")
        network = DIANetwork(
            encoder, width, gcb, lab, [name for name in REGIONS if name in regions], dropout, difference
        )
        self.set_network(network, pretrained or bool(weights))
        if encoder.native_grid != encoder.grid:
            self.remarks.append(
                f"{backbone}'s last feature map is resized from {encoder.native_grid} to {encoder.grid} wide."
            )

    def forward(self, batch: Batch) -> Tensor:
        return self.network(batch["images"], batch["landmarks"], batch["target"], batch["reference"])

    def sample(self, batch: Batch, number: int) -> Batch:
        """Take one sample out of a batch: its target frame first, then its references."""
        frames = torch.cat([batch[name][number].flatten() for name in ("target", "reference")])
        positions = {"target": torch.tensor([0]), "reference": torch.arange(1, len(frames))[None]}
        return {name: batch[name][frames] for name in ("images", "landmarks")} | positions

    @torch.enable_grad()
    def explain(self, sample: Batch) -> Explanation:
        """Explain the target's features V1. A region's share is its part of the sum of |feature * gradient|."""
        network = self.network
        with torch.no_grad():
            features = network.layer5(network.backbone(sample["images"]))
        encoded = network.with_regions(features.requires_grad_(), sample["landmarks"])
        logit = network.score(encoded, sample["target"], sample["reference"])
        gradients = torch.autograd.grad(logit.sum(), encoded)
        shares = {}
        if network.lab:
            effects = (encoded[1] * gradients[1])[0].abs().view(len(network.regions), -1).sum(1)
            shares = dict(zip(network.regions, F.normalize(effects, p=1, dim=0, eps=1e-30).tolist(), strict=True))
        return Explanation(heat_map(features[:1], gradients[0][:1]), shares)

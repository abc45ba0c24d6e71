"""`frametell preview`: a picture of a training batch, as the model gets it."""

import math
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from datamodules.cache import Cache, atomic
from datamodules.corpora.index import Index, labels_needed, require
from datamodules.faces.collection import Collection
from datamodules.faces.prepare import Clip
from datamodules.samples.base import FaceDataModule
from datamodules.samples.datasets import TrainingSet
from datamodules.samples.edited import EditedClip
from datamodules.samples.flow import FlowDataModule
from datamodules.samples.sampler import Draw
from datamodules.samples.sampling import Batch
from experiments.config.build import build_blank_model, build_datamodule
from experiments.config.compose import Settings, resolve
from experiments.config.schema import Config
from experiments.errors import ConfigError
from lightning_app.reports.plots import STYLE
from models.dianet import DIANet, region_boxes

FORMATS = (".png", ".jpg", ".jpeg", ".pdf", ".svg")
VIDEOS_PER_CLASS = 12  # Preparing these takes seconds, where a whole dataset takes hours.
MAX_DRAWS, MAX_FRAMES = 32, 8
COLUMNS, WIDTH_INCHES, TITLE_INCHES, TITLE_LETTERS = 8, 14, 0.62, 28
LABEL_COLOURS = {"real": "#1b7a43", "fake": "#c0283c"}
REGION_COLOURS = ("#00e5ff", "#76ff03", "#ffea00", "#ff40ff")


@dataclass(frozen=True)
class _Draw:
    """What one use of a video put into the batch.

    Attributes:
        images: [N, H, W, 3] bytes.
        landmarks: [N, 5, 2], and `boxes` [N, regions, 4], as fractions of an image. Only pairs have them.
        masks: The extra batch keys that have the images' height and width.
    """

    clip: Clip
    frames: list[int]
    images: np.ndarray
    landmarks: np.ndarray | None
    boxes: np.ndarray | None
    masks: dict[str, np.ndarray]


def preview(settings: Settings) -> dict[str, Any]:
    """Draw a training batch to `output`, and return the file's path, the batch's shapes and the samples drawn."""
    config = resolve({key: value for key, value in settings.items() if key != "output"})
    file = Path(str(settings.get("output") or f"outputs/preview-{config.experiment}.png")).expanduser().absolute()
    if file.suffix.lower() not in FORMATS or file.is_dir():
        raise ConfigError(f"output={file.name} must name a picture file: {', '.join(FORMATS)}.")
    datamodule, indexes = _datamodule_on_few_videos(config)
    loader: Any = datamodule.train_dataloader()
    chosen = next(iter(loader.sampler))
    batch = loader.dataset[chosen]
    regions = _regions(config) if "landmarks" in batch else ()
    draws = [_load_draw(loader.dataset, draw, regions) for draw in chosen[:MAX_DRAWS]]
    with mpl.rc_context(STYLE), atomic(file) as partial:  # type: ignore[arg-type]
        figure = _figure(draws, _caption(config, datamodule, indexes, batch, draws, regions))
        figure.savefig(partial, format=file.suffix[1:].lower(), dpi=120)
    return {
        "output": str(file),
        "shapes": {name: list(tensor.shape) for name, tensor in batch.items()},
        "samples": [
            {"path": draw.clip.video.path, "label": draw.clip.video.label, "method": draw.clip.video.method}
            | {"frames": draw.frames}
            for draw in draws
        ],
    }


def _datamodule_on_few_videos(config: Config) -> tuple[FaceDataModule, list[Index]]:
    """Check the settings, and prepare only as many training videos as one batch needs."""
    blank, cache = build_datamodule(config), Cache(config.cache)
    blank.check_settings()
    indexes = [corpus.index(cache) for corpus in config.training_corpora()]
    require(indexes, "train", labels_needed(blank.self_blend))
    for index in indexes:
        blank.check_index(index)
    few = [_few_videos(index, config.seed, with_fakes=blank.self_blend < 1) for index in indexes]
    return build_datamodule(config, Collection(few, config.faces, cache, config.prepare)), indexes


def _few_videos(index: Index, seed: int, with_fakes: bool) -> Index:
    """Keep some random training fakes and the real videos that they were made from, or else other real ones."""
    videos = index.of("train")
    order = np.random.default_rng(seed).permutation(len(videos)).tolist()
    fakes = [n for n in order if videos[n].label == "fake" and with_fakes][:VIDEOS_PER_CLASS]
    sources = {source for n in fakes for source in videos[n].sources}
    reals = [n for n in order if videos[n].label == "real"]
    originals = [n for n in reals if videos[n].sources[0] in sources][: 2 * VIDEOS_PER_CLASS]
    reals = list(dict.fromkeys(originals + reals))[: max(len(originals), VIDEOS_PER_CLASS)]
    return replace(index, videos=[videos[n] for n in sorted(fakes + reals)])


def _regions(config: Config) -> tuple[str, ...]:
    model = build_blank_model(config)
    return tuple(model.network.regions) if isinstance(model, DIANet) and model.network.lab else ()


def _load_draw(dataset: TrainingSet, draw: Draw, regions: tuple[str, ...]) -> _Draw:
    batch, shape = dataset[[draw]], dataset.sampling.shape
    images = batch["images"].flatten(0, -4).movedim(1, -1).numpy()
    shown = np.linspace(0, len(images) - 1, min(len(images), MAX_FRAMES)).round().astype(int)
    landmarks = batch["landmarks"].numpy() if "target" in batch else None
    boxes = region_boxes(batch["landmarks"], regions).numpy() if regions else None
    masks = {
        name: tensor[0].reshape(shape).float().numpy()
        for name, tensor in batch.items()
        if tuple(tensor.shape[1:]) in (shape, (1, *shape))
    }
    return _Draw(dataset.clip_of(draw), batch["frame"].tolist(), images[shown], landmarks, boxes, masks)


def _caption(
    config: Config,
    datamodule: FaceDataModule,
    indexes: list[Index],
    batch: Batch,
    draws: list[_Draw],
    regions: tuple[str, ...],
) -> str:
    height, width = datamodule.sampling.shape
    samples, shown = len(batch["label"]), sum(len(draw.frames) for draw in draws)
    videos = f"{len(datamodule.training_clips()):,} of {sum(len(index.of('train')) for index in indexes):,}"
    names = " and ".join(index.name for index in indexes)
    sentences = [
        f"{config.experiment} at scale={config.scale}: a batch of {samples} samples of {height}x{width} px, "
        f"drawn from {videos} training videos of {names}."
    ]
    if shown < samples:
        sentences.append(f"The first {shown} are shown.")
    if "target" in batch:
        target = "Each frame is the target once" if len(batch["images"]) == samples else "The first frame is the target"
        sentences.append(f"{target}, and the frames beside it are its references.")
    if isinstance(datamodule, FlowDataModule):
        sentences.append("Each picture is the optical flow from its frame to the next.")
    if regions:
        sentences.append(f"The boxes are the regions that the model compares: {', '.join(regions)}.")
    if batch["images"].ndim == 5 and batch["images"].shape[1] > MAX_FRAMES:
        sentences.append(f"{MAX_FRAMES} of each sequence's {batch['images'].shape[1]} frames are shown.")
    if any(index.synthetic for index in indexes):
        sentences.append("These faces are synthetic, and tell nothing about real deepfakes.")
    return " ".join(sentences)


def _figure(draws: list[_Draw], caption: str) -> Figure:
    """Lay the draws out in a grid. The number of columns is even, so a fake lies beside its original."""
    panels = len(draws[0].images) + len(draws[0].masks)
    height, width = draws[0].images.shape[1:3]
    aspect = panels * width / height
    columns = 2 * min(max(1, round(COLUMNS / aspect / 2)), COLUMNS // 2)
    rows = math.ceil(len(draws) / columns)
    row_inches = WIDTH_INCHES / columns / aspect + TITLE_INCHES
    figure = Figure((WIDTH_INCHES, rows * row_inches + 0.7), layout="constrained")
    figure.suptitle(textwrap.fill(caption, 165), fontsize=11)
    for number, draw in enumerate(draws):
        axes = figure.add_subplot(rows, columns, number + 1)
        _show(axes, draw)
        title = _title(draw, letters=TITLE_LETTERS * COLUMNS // columns)
        axes.set_title(title, fontsize=8, color=LABEL_COLOURS[draw.clip.video.label], loc="left")
    return figure


def _show(axes: Axes, draw: _Draw) -> None:
    """Draw a row of images. Each is one unit wide and high, so landmarks and boxes need only a shift."""
    panels, step = [*draw.images, *draw.masks.values()], 1.02
    for number, panel in enumerate(panels):
        axes.imshow(panel, extent=(number * step, number * step + 1, 1, 0), cmap="gray")
    for number, points in enumerate(() if draw.landmarks is None else draw.landmarks):
        axes.scatter(points[:, 0] + number * step, points[:, 1], s=6, color="white", edgecolors="black", linewidths=0.4)
    for number, boxes in enumerate(() if draw.boxes is None else draw.boxes.clip(0, 1)):
        for (x0, y0, x1, y1), colour in zip(boxes, REGION_COLOURS, strict=False):
            axes.add_patch(Rectangle((x0 + number * step, y0), x1 - x0, y1 - y0, fill=False, color=colour, lw=0.8))
    height, width = draw.images.shape[1:3]
    axes.set(xlim=(0, len(panels) * step), ylim=(1, 0), aspect=height / width)
    axes.set_axis_off()


def _title(draw: _Draw, letters: int) -> str:
    clip, video = draw.clip, draw.clip.video
    kind = f"{video.label} ({video.method.replace('_', '-')})" if video.method else video.label
    details = [f"frame{'s' * (len(draw.frames) > 1)} {', '.join(map(str, draw.frames))}", *draw.masks]
    if len(draw.images) > len(draw.frames) and draw.landmarks is None:
        details[0] = f"middle {details[0]}"
    if isinstance(clip, EditedClip) and clip.degradation:
        details.append("{} {}".format(*clip.degradation))
    name = Path(video.path).name.encode(errors="backslashreplace").decode()
    lines = (kind, name, "; ".join(details))
    return "\n".join(line if len(line) <= letters else f"{line[: letters - 3]}..." for line in lines)

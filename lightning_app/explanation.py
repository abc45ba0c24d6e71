"""`predict --explain`: a picture of the most suspect moment, and the video with boxes and heat maps drawn in."""

import math
import textwrap
from collections import defaultdict
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from datamodules.cache import atomic
from datamodules.faces.prepare import Clip
from datamodules.video.files import is_image
from experiments.evaluation.scoring import Scorer
from lightning_app.annotation import Annotator, Moment, track_colour, with_heat
from lightning_app.findings import Result
from lightning_app.reports.plots import STYLE
from lightning_app.wording import track_name

MAX_HEAT_MAPS = 128  # shared among a video's tracks, since each costs a backward pass
MAX_NAMED_LINES = 12
FACE_PIXELS = 96
REGULAR = (400, 500, "normal")  # font weights


def write(scorer: Scorer, clip: Clip, result: Result, stem: Path) -> None:
    """Write the files, and add their paths to the result. Without a score there is no picture, only the boxes."""
    files: dict[str, Any] = {"picture": None, "video": None, "regions": {}}
    result["explanation"] = files
    moments = _moments(scorer, clip, result) if result["tracks"] else {}
    annotator = Annotator(clip, result, moments)
    track = max(result["tracks"], key=lambda track: track["score"], default=None)
    top = max(moments[track["track"]], key=lambda moment: moment.score) if track else None
    if is_image(clip.video.path):
        scene = annotator.first_frame()
    else:
        files["video"] = f"{stem}.mp4"
        with atomic(Path(files["video"])) as file:
            scene = annotator.write_video(file, keep=top.frame if top else 0)
    if track and top:
        files |= {"picture": f"{stem}.png", "regions": top.explanation.shares}
        with mpl.rc_context(STYLE), atomic(Path(files["picture"])) as file:  # type: ignore[arg-type]
            images = _panels(clip, result, track, top, scene, scorer.datamodule.sampling.image_names)
            _picture(result, images, top.explanation.shares).savefig(file, format="png", dpi=110)
    if not result["whole_frames"]:
        _write_faces(clip, result, Path(f"{stem}-faces"))


def _moments(scorer: Scorer, clip: Clip, result: Result) -> dict[int, list[Moment]]:
    """Explain each track's most suspect sample, and others spread evenly over it."""
    wanted: dict[tuple[int, int], float] = {}
    peaks = set()
    for track in result["tracks"]:
        timeline = track["timeline"]
        peak = max(timeline, key=lambda point: point["score"])
        spread = timeline[:: math.ceil(len(timeline) * len(result["tracks"]) / MAX_HEAT_MAPS)]
        wanted |= {(track["track"], point["frame"]): point["score"] for point in (peak, *spread)}
        peaks.add((track["track"], peak["frame"]))
    moments = defaultdict(list)
    for batch in scorer.datamodule.scoring_loader([clip], [scorer.datamodule.evaluation], batch_size=1):
        for number, key in enumerate(zip(batch["track"].tolist(), batch["frame"].tolist(), strict=True)):
            if key in wanted:
                sample = scorer.model.sample(batch, number)
                inputs = sample["images"].flatten(0, -4).movedim(1, -1)[:2].numpy().copy() if key in peaks else ()
                moments[key[0]].append(Moment(key[1], wanted[key], scorer.model.explain(sample), inputs))
    return moments


def _write_faces(clip: Clip, result: Result, folder: Path) -> None:
    stored = clip.faces()
    tracks = stored.table["track"].to_numpy()
    for track in (*result["tracks"], *result["not_scored"]):
        rows = np.flatnonzero(tracks == track["track"])
        face = Image.fromarray(stored.crop(int(rows[len(rows) // 2]))).resize((FACE_PIXELS, FACE_PIXELS))
        track["face"] = str(folder / f"{track['track']}.jpg")
        with atomic(Path(track["face"])) as file:
            face.save(file, "JPEG", quality=90)


def _panels(
    clip: Clip, result: Result, track: Result, top: Moment, scene: np.ndarray, input_names: tuple[str, ...]
) -> dict[str, np.ndarray]:
    """Give the images of the most suspect moment by their titles."""
    stored = clip.faces()
    rows = np.flatnonzero(stored.table["track"].to_numpy() == track["track"])
    crop = stored.crop(int(rows[np.abs(stored.table["frame"].to_numpy()[rows] - top.frame).argmin()]))
    images = {} if result["whole_frames"] else {f"frame {top.frame}": scene}
    images[track_name(result, track).lower()] = crop
    images["evidence of a fake"] = with_heat(crop, top)
    return images | {name: image for name, image in zip(input_names, top.inputs, strict=False) if name}


def _picture(result: Result, images: dict[str, np.ndarray], shares: dict[str, float]) -> Figure:
    figure = Figure((10, 5.6), layout="constrained")
    columns: list[Any] = [*images, "shares"] if shares else [*images]
    aspects = {name: np.clip(image.shape[1] / image.shape[0], 0.6, 2) for name, image in images.items()}
    widths = [aspects.get(name, 1) for name in columns]
    panels = figure.subplot_mosaic([columns, ["timeline"] * len(columns)], width_ratios=widths, height_ratios=[3, 2])
    for name, image in images.items():
        panels[name].imshow(image)
        panels[name].set_title(name, fontsize=10)
        panels[name].set_axis_off()
    if shares:
        panels["shares"].barh([name.replace("_", " ") for name in shares], list(shares.values()), color="grey")
        panels["shares"].set(xlim=(0, 1), box_aspect=1)
        panels["shares"].set_title("each region's weight", fontsize=10)
    _draw_timeline(panels["timeline"], result)
    name, fonts = legible(Path(result["path"]).name)
    figure.suptitle(f"{name}: {result['verdict']}, score {result['score']:.2f}", family=fonts)
    footer, fonts = legible(f"{result['verdict_reason']} {result['trained_on']} {result['note']}")
    figure.supxlabel(textwrap.fill(footer, 150), fontsize=8, family=fonts)
    return figure


def _draw_timeline(axes: Axes, result: Result) -> None:
    for track in result["tracks"]:
        times, scores = ([point[name] for point in track["timeline"]] for name in ("time", "score"))
        name = f"{track_name(result, track)}: {track['score']:.2f}" if len(result["tracks"]) <= MAX_NAMED_LINES else ""
        axes.plot(times, scores, marker="o", markersize=3, color=track_colour(track), label=name)
    for stretch in result["suspect"]:
        label = "suspect" if stretch is result["suspect"][0] else ""
        axes.axvspan(stretch["start"], stretch["end"], color="mistyrose", zorder=0, label=label)
    axes.axhline(result["threshold"], color="grey", linestyle=":", label="threshold")
    axes.set(xlabel="seconds", ylabel="probability of fake", ylim=(-0.02, 1.02))
    axes.legend(frameon=False, ncols=7, fontsize=8, loc="lower left", bbox_to_anchor=(0, 1))


def legible(text: str) -> tuple[str, list[str]]:
    """Choose installed fonts that together have all of a text's characters. Any that no font has become escapes."""
    missing, families = set(text), []
    default = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    regular = (font for font in font_manager.fontManager.ttflist if font.style == "normal" and font.weight in REGULAR)
    installed = {font.name: font.fname for font in regular if not font.name.startswith("Last Resort")}
    for family, file in {default.family_name: str(default.fname), **installed}.items():
        if missing and Path(file).exists():
            font = font_manager.get_font(file)
            if found := {character for character in missing if font.get_char_index(ord(character))}:
                missing -= found
                families.append(family)
    escapes = {ord(character): character.encode("unicode_escape").decode() for character in missing}
    return text.translate(escapes), families

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from lightning_app import preview


@pytest.fixture
def drawn(monkeypatch):
    """The panels of the figure that the command draws."""
    panels, figure = [], preview._figure
    monkeypatch.setattr(preview, "_figure", lambda *given: panels.extend((made := figure(*given)).axes) or made)
    return panels


@pytest.mark.parametrize(
    ("recipe", "panels", "images", "boxes"),
    [("dianet", 2, 2, 8), ("flow", 4, 1, 0), ("cnn3d", 4, 8, 0), ("self_blended", 4, 1, 0), ("model_b", 4, 1, 0)],
)
def test_every_family_is_drawn(recipe, panels, images, boxes, frametell, drawn):
    result = frametell.json("preview", f"experiment={recipe}", "scale=smoke", "samples.batch_size=4", "output=a/b.png")
    assert Image.open(result["output"]).width > 1000
    assert [(len(axes.images), len(axes.patches)) for axes in drawn] == [(images, boxes)] * panels
    assert [axes.get_title("left")[:4] for axes in drawn] == ["real", "fake"] * (panels // 2)


def test_picture_shows_the_first_batch_of_training_with_its_transform(frametell, drawn):
    from experiments.config.build import build_datamodule
    from experiments.config.compose import resolve

    config = resolve({"experiment": "xception", "scale": "smoke"})
    batch = next(iter(build_datamodule(config, config.training_corpora()).train_dataloader()))
    invert = "samples.transform={_target_: torchvision.transforms.v2.RandomInvert, p: 1}"
    frametell("preview", "experiment=xception", "scale=smoke", invert, "output=batch.pdf")
    assert np.array_equal([axes.images[0].get_array() for axes in drawn], 255 - batch["images"].movedim(1, -1))
    assert Path("batch.pdf").read_bytes().startswith(b"%PDF")


def test_only_a_few_fakes_and_their_originals_are_prepared(frametell, monkeypatch):
    monkeypatch.setattr(preview, "VIDEOS_PER_CLASS", 1)
    result = frametell.json("preview", "experiment=model_b", "scale=smoke", "cache=cache")
    assert len(list(Path("cache/faces").glob("*/*.arrow"))) == 2
    assert len({Path(sample["path"]).stem[:4] for sample in result["samples"]}) == 1


def test_output_must_be_a_picture(frametell):
    assert "must name a picture file" in frametell.error("preview", "scale=smoke", "output=notes.txt")

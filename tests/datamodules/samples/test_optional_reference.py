"""Pairs that fall back to a frame alone."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from datamodules.corpora.demo import Demo
from datamodules.corpora.folder import Folder
from datamodules.faces.summary import Track
from datamodules.samples.evaluation import Evaluation
from datamodules.samples.optional_reference import OptionalReferenceDataModule
from datamodules.samples.paired import PairedFrameDataModule


def test_long_track_is_paired_as_usual_and_a_short_one_is_its_own_reference():
    optional, paired = (kind(Demo()).sampling for kind in (OptionalReferenceDataModule, PairedFrameDataModule))
    long, short = Track(0, ((0, 100),), 50), Track(0, ((4, 7),), 50)
    assert np.array_equal(optional.pairs(long, Evaluation()), paired.pairs(long, Evaluation()))
    assert optional.fits(short, Evaluation())
    assert optional.pairs(short, Evaluation()).tolist() == [[4, 4], [5, 5], [6, 6]]


@pytest.mark.usefixtures("frametell")  # It starts no worker processes.
def test_stills_fill_a_batch_with_distinct_images():
    random = np.random.default_rng(0)
    for number in range(24):
        file = Path("stills", ("real", "fake")[number % 2], f"{random.bytes(6).hex()}.png")
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (32, 32, 3), np.uint8)).save(file)
    module = OptionalReferenceDataModule(Folder("stills", cropped=True), size=32, batch_size=8, augment=False)
    batch = next(iter(module.train_dataloader()))
    assert len(batch["images"].unique(dim=0)) == 8
    assert batch["target"].tolist() == batch["reference"].tolist() == list(range(8))
    assert batch["label"].tolist() == [0, 1] * 4

import numpy as np
import pytest

from datamodules.faces.crops import Crops
from tests.helpers import scene, write_video


def test_crops_read_by_offset_are_those_of_the_arrow_table_across_batches_and_tracks(tmp_path, extract):
    stored = extract(
        write_video(tmp_path / "a.mp4", [scene((0, 70 + n / 9, 120), (1, 240, 110 + n / 9)) for n in range(150)])
    )
    assert stored.table["crop"].num_chunks == 2
    crops = Crops(tmp_path / "store/0.arrow")
    for number, row in list(enumerate(stored.table.to_pylist()))[::7]:
        where = row["track"], np.array([row["frame"]])
        assert np.array_equal(crops.images(*where)[0], stored.crop(number))
        x0, y0, x1, _ = row["window"]
        assert (crops.landmarks(*where) * (x1 - x0) + (x0, y0)).ravel() == pytest.approx(row["landmarks"], abs=1e-3)

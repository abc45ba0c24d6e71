import av
import numpy as np

from datamodules.corpora.demo import Demo


def test_fake_shows_its_originals_colours_in_shuffled_order_and_every_frame_is_coded_alone():
    root = Demo(people=8, frames=64).index().root
    colours = {}
    for label in ("real/0003.mp4", "fake/0003_shuffled.mp4"):
        with av.open(str(root / label)) as container:
            frames = list(container.decode(video=0))
        assert all(frame.key_frame for frame in frames)
        pixels = np.array([frame.to_ndarray(format="rgb24")[60:76, 56:72].mean(axis=(0, 1)) for frame in frames])
        colours[label] = pixels[:, 0] - pixels[:, 1]
    real, fake = colours.values()
    assert np.ptp(real) > 80
    assert np.abs(np.sort(real) - np.sort(fake)).max() < 6
    assert np.abs(np.diff(fake)).mean() > 5 * np.abs(np.diff(real)).mean()

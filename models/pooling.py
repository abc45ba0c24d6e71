"""From the logits of a video's samples to one logit for the video."""

from typing import Literal

import numpy as np

Pooling = Literal["tracks", "mean_probability"]

# A track of this many frames is trusted halfway: its logit moves half of the way to the video's mean.
HALF_TRUSTED_FRAMES = 15


def pool(logits: np.ndarray, tracks: np.ndarray, lengths: np.ndarray, pooling: Pooling) -> tuple[float, int]:
    """Return one video's logit, and the track that adds most to it.

    `tracks` pools each track's samples by their mean logit, and then averages the tracks' odds, weighted by length.
    One confident fake among real tracks dominates that average, but more real tracks do not raise it, as they
    would raise a maximum. `mean_probability` is the logit of the mean probability of all samples, as in DeepfakeBench.

    Args:
        logits, tracks, lengths: For each sample its logit, its track's id, and that track's length in frames.
    """
    ids, first, track_of, counts = np.unique(tracks, return_index=True, return_inverse=True, return_counts=True)
    if pooling == "mean_probability":
        # In logarithms, because probabilities near 1 would round to 1 and tie.
        log_fake, log_real = -np.logaddexp(0, -logits), -np.logaddexp(0, logits)
        logit = np.logaddexp.reduce(log_fake) - np.logaddexp.reduce(log_real)
        return float(logit), int(ids[np.bincount(track_of, np.exp(log_fake)).argmax()])
    means, frames = np.bincount(track_of, logits) / counts, lengths[first]
    shares = frames / frames.sum()
    # The mean of a short track is noisy, and a flicker may be no face at all.
    overall = shares @ means
    trusted = overall + (means - overall) * frames / (frames + HALF_TRUSTED_FRAMES)
    terms = trusted + np.log(shares)
    return float(np.logaddexp.reduce(terms)), int(ids[terms.argmax()])

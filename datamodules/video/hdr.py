"""Tone-mapping HDR video to the SDR pictures that models are trained on. The curves are those of ITU-R BT.2100."""

from functools import cache

import cv2
import numpy as np

PQ, HLG = 16, 18  # FFmpeg's numbers for the two transfer curves
BT709_PRIMARIES = 1
REFERENCE_WHITE = 203  # nits, as in ITU-R BT.2408. It becomes SDR white.
HLG_PEAK = 1000  # nits
KNEE = 0.8  # Light above this share of white is compressed instead of clipped.
SDR_GAMMA = 2.4
STEPS = 4095
BT2020_LUMINANCE = np.array([[0.2627, 0.6780, 0.0593]], np.float32)
BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def tone_mapped(signal: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    """Turn an [H, W, 3] HDR image, with RGB values from 0 to 1, into SDR bytes."""
    light = _light_table(transfer).take((signal.clip(0, 1) * STEPS + 0.5).astype(np.int16))
    if transfer == HLG:
        # HLG codes the scene's light, to which a display adds a gamma of 1.2.
        light *= (HLG_PEAK / REFERENCE_WHITE * cv2.transform(light, BT2020_LUMINANCE) ** 0.2)[..., None]
    if primaries != BT709_PRIMARIES:
        light = cv2.transform(light, BT2020_TO_BT709).clip(min=0)
    compressed = np.minimum(light, KNEE) + (1 - KNEE) * np.tanh((light - KNEE).clip(min=0) / (1 - KNEE))
    return cv2.convertScaleAbs(compressed ** (1 / SDR_GAMMA), alpha=255)


@cache
def _light_table(transfer: int) -> np.ndarray:
    """Give each step of the signal its light: as a share of reference white for PQ, and of the peak for HLG."""
    signal = np.linspace(0, 1, STEPS + 1)
    if transfer == PQ:
        power = signal ** (32 / 2523)
        nits = 10_000 * ((power - 107 / 128).clip(min=0) / (2413 / 128 - 2392 / 128 * power)) ** (8192 / 1305)
        return (nits / REFERENCE_WHITE).astype(np.float32)
    upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(signal <= 0.5, signal**2 / 3, upper).astype(np.float32)

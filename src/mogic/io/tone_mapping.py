"""Tone mapping from HDR video (ITU-R BT.2100) to sRGB."""

import numpy as np

PQ_TRANSFER = 16
HLG_TRANSFER = 18
"""Transfer characteristic codes of ITU-T H.273."""

_REFERENCE_WHITE_NITS = 203
_KNEE = 0.75
"""Linear values below this fraction of the reference white are unchanged; higher ones are compressed towards 1."""
_BT2020_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])
_BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593])


def tone_map(signal: np.ndarray, transfer: int) -> np.ndarray:
    """Convert an HDR image to uint8 sRGB.

    Args:
        signal: non-linear BT.2020 RGB values (height, width, 3), from 0 to 1.
        transfer: `PQ_TRANSFER` or `HLG_TRANSFER`.
    """
    nits = _decode_pq(signal) if transfer == PQ_TRANSFER else _decode_hlg(signal)
    linear = (nits / _REFERENCE_WHITE_NITS @ _BT2020_TO_BT709.T).clip(min=0)
    # One gain for all three channels preserves the hue.
    peak = linear.max(axis=-1, keepdims=True).clip(min=_KNEE)
    linear *= (_KNEE + (1 - _KNEE) * np.tanh((peak - _KNEE) / (1 - _KNEE))) / peak
    encoded = np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return np.round(255 * encoded).astype(np.uint8)


def _decode_pq(signal: np.ndarray) -> np.ndarray:
    """Apply the PQ EOTF. The result is in cd/m²."""
    power = signal ** (32 / 2523)
    return 10_000 * ((power - 107 / 128).clip(min=0) / (2413 / 128 - 2392 / 128 * power)) ** (8192 / 1305)


def _decode_hlg(signal: np.ndarray) -> np.ndarray:
    """Apply the HLG EOTF of a 1,000 cd/m² display. The result is in cd/m²."""
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return 1000 * scene * (scene @ _BT2020_LUMINANCE)[..., None] ** 0.2

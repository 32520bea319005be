"""The checkered floor, which fades into the sky."""

from functools import lru_cache

import numpy as np

from mogic.rendering.camera import Camera
from mogic.rendering.style import RenderStyle

_MEAN_DARKENING = 0.13


class Floor:
    """Renders the floor's brightness as `camera` sees it. The camera only translates, so its rays are constant."""

    def __init__(self, camera: Camera, style: RenderStyle) -> None:
        self._camera = camera
        self._radians_per_metre = np.pi / style.tile_metres
        rays = camera.compute_rays()
        distances = camera.positions[0, 1] / (-rays[..., 1]).clip(min=1e-3)
        opacity = np.exp(-((distances / (2.2 * distances[camera.size // 2, 0].clip(max=20))) ** 2))
        phases = (rays[..., ::2] * distances[..., None] * self._radians_per_metre).transpose(2, 0, 1)
        edge_sharpness = 1.5 / (np.hypot(*np.gradient(phases, axis=(1, 2))) + 1e-6)
        contrast = 255 * style.tile_contrast * opacity
        self._brightness = (255 * (1 - _MEAN_DARKENING * opacity)).round().astype(np.uint8)
        self._rows = slice(int((contrast.max(1) > 0.5).argmax()), None)
        """Above these rows the tiles are invisible."""
        self._contrast = contrast[self._rows].astype(np.float32)
        self._mean_brightness = (255.5 - 255 * _MEAN_DARKENING * opacity[self._rows]).astype(np.float32)
        self._sines, self._cosines = (
            (wave(phases[:, self._rows]) * edge_sharpness[:, self._rows]).astype(np.float32, order="C")
            for wave in (np.sin, np.cos)
        )
        self._render_cached = lru_cache(1)(self._render_at)

    def render_brightness(self, frame: int) -> np.ndarray:
        """Return the brightness (size, size) from 0 to 255 at `frame`. A camera at rest reuses the array."""
        return self._render_cached(*self._camera.positions[frame, ::2].round(4).tolist())

    def _render_at(self, x: float, z: float) -> np.ndarray:
        phases = (np.array([x, z]) * self._radians_per_metre)[:, None, None]
        checkers = self._sines * np.cos(phases).astype(np.float32)
        checkers += self._cosines * np.sin(phases).astype(np.float32)
        checker_x, checker_z = checkers.clip(-1, 1, out=checkers)
        checker_x *= checker_z
        checker_x *= self._contrast
        brightness = self._brightness.copy()
        brightness[self._rows] = np.subtract(self._mean_brightness, checker_x, out=checker_x)
        return brightness

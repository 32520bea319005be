"""Compositing of the floor, root trail, shadow and figure."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from mogic.animation import Motion
from mogic.animation.geometry import HORIZONTAL
from mogic.animation.humanoid import PELVIS
from mogic.rendering.camera import Camera
from mogic.rendering.figure import Capsules, build_capsules
from mogic.rendering.floor import Floor
from mogic.rendering.raster import compute_bounds, draw_capsules
from mogic.rendering.style import RenderStyle

_TRAIL_SECONDS = 12
_SHADOW_DIRECTION = np.array([0.25, -1, -0.3])
_SHADOW_RADII = np.array([0.7, 0.45])
_OUTLINE_DIRECTIONS = np.array([(np.cos(angle), np.sin(angle)) for angle in np.arange(12) * np.pi / 6])


class Renderer:
    """Renders a motion's frames as square images, with the root's past trajectory drawn on the floor.

    Args:
        motion: the motion to render.
        size: the width and height of the images, in pixels.
        style: camera angles and colours; by default those of a preview.
    """

    def __init__(self, motion: Motion, size: int = 480, style: RenderStyle | None = None) -> None:
        self.motion = motion
        self.size = size
        self.style = style or RenderStyle()
        self._camera = Camera(motion, size, self.style)
        self._capsules = build_capsules(motion.joints, self.style)
        self._floor = Floor(self._camera, self.style)
        self._sky_palette = np.outer(np.arange(256) / 255, self.style.sky).round().astype(np.uint8).tobytes()

    def __iter__(self) -> Iterator[Image.Image]:
        """Yield every frame. A thread renders ahead, while the caller encodes."""
        with ThreadPoolExecutor(1) as executor:
            yield from executor.map(self.render_frame, range(len(self.motion)), buffersize=4)

    def render_frame(self, index: int) -> Image.Image:
        """Render the frame at `index`."""
        capsules = self._capsules._replace(endpoints=self._capsules.endpoints[index])
        image = Image.fromarray(self._floor.render_brightness(index)).copy()
        self._draw_shadow_and_trail(image, capsules, index)
        image.putpalette(self._sky_palette)
        image = image.convert("RGB")
        # Only the figure's bounding box is converted to floats.
        endpoints = self._camera.project_points(capsules.endpoints, index)
        starts, stops = compute_bounds(endpoints, self._camera.focal_length * capsules.radii / endpoints[..., 2])
        left, top, right, bottom = self._clip_box(starts.min(0), stops.max(0))
        planes = np.asarray(image.crop((left, top, right, bottom))).transpose(2, 0, 1).astype(np.float32, order="C")
        draw_capsules(planes, endpoints - [left, top, 0], capsules.radii, capsules.colours, self._camera.focal_length)
        bands = [Image.fromarray(plane) for plane in planes.clip(0, 255).astype(np.uint8)]
        image.paste(Image.merge("RGB", bands), (left, top))
        return image

    def project_points(self, points: np.ndarray, index: int) -> np.ndarray:
        """Return the pixel columns and rows (..., 2) of world `points` (..., 3) in the frame at `index`."""
        return self._camera.project_points(points, index)[..., :2]

    def render_strip(self, count: int) -> Image.Image:
        """Render `count` evenly spaced frames, concatenated horizontally."""
        frames = np.linspace(0, len(self.motion) - 1, count).round().astype(int)
        return Image.fromarray(np.hstack([np.asarray(self.render_frame(index)) for index in frames]))

    def _clip_box(self, start: np.ndarray, stop: np.ndarray) -> tuple[int, int, int, int]:
        """Return the box from pixel `start` to `stop`, within the image and never empty."""
        left, top = np.clip(start, 0, self.size - 1).astype(int).tolist()
        right, bottom = np.clip(stop, [left + 1, top + 1], self.size).astype(int).tolist()
        return left, top, right, bottom

    def _draw_shadow_and_trail(self, brightness: Image.Image, capsules: Capsules, index: int) -> None:
        """Darken the floor's `brightness` in place."""
        camera = self._camera
        path = self.motion.joints[max(0, index - round(_TRAIL_SECONDS * self.motion.fps)) : index + 1, PELVIS]
        trail = camera.project_points(path * HORIZONTAL, index)
        clipped_indices = np.flatnonzero(trail[:, 2] < 0.5)
        trail = trail[clipped_indices[-1] + 1 if len(clipped_indices) else 0 :, :2]
        shadows = camera.project_points(capsules.endpoints + capsules.endpoints[..., 1:2] * _SHADOW_DIRECTION, index)
        widths = np.minimum(self.size, 1.3 * camera.focal_length * capsules.radii.mean(1) / shadows[..., 2].mean(1))
        points = np.concatenate([shadows[..., :2].reshape(-1, 2), trail])
        margin = 0.7 * widths.max() + self.size / 100 + 2
        box = self._clip_box(points.min(0) - margin, points.max(0) + margin)
        darkening = Image.new("L", (box[2] - box[0], box[3] - box[1]))
        draw = ImageDraw.Draw(darkening)
        if self.style.trail and len(trail) > 1:
            draw.line((trail - box[:2]).ravel().tolist(), fill=110, width=max(1, self.size // 160))
        # A capsule's shadow is the convex hull of two ellipses, so each vertex belongs to the endpoint on its side.
        starts, ends = (shadows[:, None, :, :2] - box[:2]).transpose(2, 0, 1, 3)
        is_on_end = ((ends - starts) * _OUTLINE_DIRECTIONS / _SHADOW_RADII).sum(-1, keepdims=True) > 0
        outlines = np.where(is_on_end, ends, starts) + widths[:, None, None] * _OUTLINE_DIRECTIONS * _SHADOW_RADII
        for outline in outlines.reshape(len(outlines), -1).tolist():
            draw.polygon(outline, fill=60)
        brightness.paste(0, box, darkening.filter(ImageFilter.BoxBlur(self.size / 400)))

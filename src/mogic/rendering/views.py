"""Multi-view renderings of a clip, for training."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from mogic.animation import Motion
from mogic.rendering.renderer import Renderer
from mogic.rendering.style import RenderStyle


def render_training_views(
    motion: Motion, frames: np.ndarray, mirrors: Sequence[bool], size: int, seed: int
) -> np.ndarray:
    """Render uint8 images (views * frames, size, size, 3). Views after the first two have a random style.

    Args:
        motion: the clip.
        frames: the indices of the frames to render.
        mirrors: for each view, whether the motion is mirrored.
        size: the width and height of the images, in pixels.
        seed: the seed of the random styles.
    """
    rng = np.random.default_rng(seed)
    images = []
    for view, mirrored in enumerate(mirrors):
        # Supersampled, to match downscaled video frames.
        renderer = Renderer(
            motion.mirror() if mirrored else motion, size * 4 // 3, None if view < 2 else RenderStyle.random(rng)
        )
        images += [
            np.asarray(renderer.render_frame(frame).resize((size, size), Image.Resampling.BICUBIC)) for frame in frames
        ]
    return np.stack(images)

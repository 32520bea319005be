"""The visual conditions of the video tasks."""

import math
from collections.abc import Iterator

import numpy as np

from mogic.data import Clip, Dataset
from mogic.evaluation.base import EvaluationItem
from mogic.evaluation.projection import project_motion
from mogic.inference import MoGIC
from mogic.inference.generation import GenerationRequest, KeypointCondition
from mogic.io.images import pad_to_square
from mogic.rendering import Renderer, RenderStyle

UNSEEN_STYLE = RenderStyle(
    azimuth=-150,
    elevation=45,
    left=(20, 150, 90),
    right=(20, 150, 90),
    trunk=(20, 150, 90),
    sky=(225, 190, 150),
    tile_metres=2,
    tile_contrast=0.15,
    trail=False,
)
"""Outside the training distribution: a high rear camera, one body colour, and larger and darker floor tiles."""


class VideoEmbeddingCache:
    """Embeds video frames of `dataset` for `model`: renderings if `style` is set or a clip has no recorded video."""

    def __init__(self, model: MoGIC, dataset: Dataset, style: RenderStyle | None = None) -> None:
        self.model = model
        self.dataset = dataset
        self.style = style
        self._embeddings: dict[Clip, np.ndarray] = {}

    def create_request(self, item: EvaluationItem, text: str | None) -> GenerationRequest:
        """Return a request with `text` and one video frame per second of `item`.

        A model with keypoints loosely follows the real motion in a random camera, with a tracker's errors.
        """
        if not self.model.config.uses_keypoints:
            return GenerationRequest(text, self.embed_clip(item.clip))
        track = project_motion(item.real.motion, np.random.default_rng(item.clip.start), has_noise=True)
        return GenerationRequest(text, keypoints=KeypointCondition(track, is_loose=True))

    def embed_clip(self, clip: Clip) -> np.ndarray:
        """Return the embeddings (frames, width) of one video frame per second of `clip`."""
        if clip not in self._embeddings:
            self._embeddings[clip] = self.model.image_encoder.embed_images(self._load_video_frames(clip))
        return self._embeddings[clip]

    def embed_first_half(self, item: EvaluationItem) -> np.ndarray:
        """Return the embeddings (frames, width) of the clip of `item`, up to half of its crop's duration."""
        return self.embed_clip(item.clip)[: math.ceil(item.real.motion.seconds / 2)]

    def _load_video_frames(self, clip: Clip) -> Iterator[np.ndarray]:
        assert self.model.config.vision is not None
        size = self.model.config.vision.image_size
        if self.style is None and self.dataset.has_video(clip):
            return self.dataset.load_images(clip, size)
        motion = self.dataset.motion(clip)
        renderer = Renderer(motion, style=self.style)
        return (
            pad_to_square(renderer.render_frame(int(frame)), size) for frame in np.arange(0, len(motion), motion.fps)
        )

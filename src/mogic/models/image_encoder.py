"""Frozen image encoders, chosen by name: CLIP, SigLIP or DINOv2."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from transformers.utils import constants

from mogic.errors import MogicError
from mogic.models.config import VisionConfig
from mogic.models.packing import pack_linear_layers
from mogic.runtime.hub import check_fingerprint, compute_fingerprint, get_fingerprint_weights, load_encoder

_FAMILIES = {
    "clip_vision_model": ("CLIPVisionModel", constants.OPENAI_CLIP_MEAN, constants.OPENAI_CLIP_STD),
    "siglip_vision_model": ("SiglipVisionModel", constants.IMAGENET_STANDARD_MEAN, constants.IMAGENET_STANDARD_STD),
    "dinov2": ("Dinov2Model", constants.IMAGENET_DEFAULT_MEAN, constants.IMAGENET_DEFAULT_STD),
}


class ImageEncoder:
    """Gives each image one embedding (section 3.1)."""

    def __init__(self, name: str, device: torch.device, expected_width: int | None = None) -> None:
        self.name = name
        self.device = device
        self.model = load_encoder("image", name, _load_pretrained).to(device).eval().requires_grad_(False)
        self.fingerprint = compute_fingerprint(get_fingerprint_weights(self.model).values())
        pack_linear_layers(self.model)
        kind = self.model.config.model_type
        self._mean, self._std = 255 * torch.tensor(_FAMILIES[kind][1:], device=device)[..., None, None]
        self._options = {} if kind == "dinov2" else {"interpolate_pos_encoding": True}
        self.width: int = self.model.config.hidden_size
        if expected_width not in (None, self.width):
            raise MogicError(f"{name} is not the image encoder that this network was trained with")

    @classmethod
    def from_config(cls, config: VisionConfig, device: torch.device) -> ImageEncoder:
        """Load a trained network's encoder. Raises a MogicError if the width or fingerprint differs from `config`."""
        encoder = cls(config.encoder, device, config.width)
        check_fingerprint("image", config.encoder, encoder.fingerprint, config.fingerprint)
        return encoder

    @torch.no_grad()
    def embed(self, images: Iterable[np.ndarray]) -> Iterator[Tensor]:
        """RGB bytes (size, size, 3) to embeddings (images, width), a batch at a time."""
        remaining = iter(images)
        while batch := list(islice(remaining, 16 if self.device.type == "cpu" else 256)):
            yield self.encode_pixels(torch.from_numpy(np.stack(batch)).to(self.device))

    def encode_pixels(self, pixels: Tensor) -> Tensor:
        """RGB bytes (B, size, size, 3) to embeddings (B, width)."""
        normalized = (pixels.permute(0, 3, 1, 2).float() - self._mean) / self._std
        return self.model(pixel_values=normalized, **self._options).pooler_output.float()

    def embed_images(self, images: Iterable[np.ndarray]) -> np.ndarray:
        """Like `embed`, as one numpy array (images, width)."""
        return torch.cat(list(self.embed(images))).cpu().numpy()


def _load_pretrained(name: str, **options: Any) -> Any:
    config = transformers.AutoConfig.from_pretrained(name, **options)
    config = getattr(config, "vision_config", config)
    if config.model_type not in _FAMILIES:
        raise MogicError(f"{name} is a {config.model_type} model; use CLIP, SigLIP or DINOv2")
    loader = getattr(transformers, _FAMILIES[config.model_type][0])
    return loader.from_pretrained(name, config=config, dtype=torch.float32, **options)

"""Takes from videos, for `mogic data build`."""

from functools import lru_cache
from pathlib import Path

from mogic.animation import Motion
from mogic.errors import MogicError
from mogic.files import hash_files
from mogic.inference.model import MoGIC
from mogic.models.storage import find_model
from mogic.tracking import track_video

_load_model = lru_cache(maxsize=1)(MoGIC.from_pretrained)


def fingerprint_video_model(source: str | None) -> str:
    """Return a hash of the model `source`, or raise `MogicError` unless it follows keypoints. None is the bundled."""
    _load_model.cache_clear()
    if not _load_model(source).config.uses_keypoints:
        raise MogicError(
            f"takes from videos require a model that follows keypoints, but {source or 'the bundled model'} has "
            "frame embeddings or no controls; select one with --video-model (video_model=)"
        )
    return hash_files(*sorted(find_model(source).glob("*.safetensors")))


def recover_video_take(path: Path, source: str | None) -> tuple[Motion, list[tuple[float, float]]]:
    """Return the motion of the largest person in the video `path`, and the intervals in seconds that show it."""
    track = track_video(path)
    return _load_model(source).generate(video=track, seed=0), track.find_visible_intervals()

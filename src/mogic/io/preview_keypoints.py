"""The 2D keypoints that a preview stores about itself, so that it can be followed without a pose model.

The text is `_PREFIX` and the Base64 of a zlib stream: `_HEADER`, a thumbnail each of the first and the last stored
frame, and int16 (stored frames, 13, 2) differences between consecutive frames, in quarter pixels. An editor that copies
metadata also copies this text, so it is used only if the frame count, the size and the thumbnails match the file.
"""

import base64
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from mogic.errors import wrap_errors
from mogic.files import StrPath, check_writable, write_atomically
from mogic.io.video import iterate_video_frames, open_video
from mogic.rendering import Renderer
from mogic.representations.keypoints import KEYPOINT_COUNT, compute_keypoints

VIDEO_TAG = "synopsis"
"""A standard MP4 tag, since FFmpeg writes a custom one only in a form that hides the comment from other programs."""
_PNG_KEYWORD = "mogic-keypoints"
_PREFIX = "mogic-keypoints/1:"
_HEADER = struct.Struct("<HHIH")
"""The width, the height, the frame count, and the stride between stored frames."""
_MIN_STORED_FPS = 15
_UNITS_PER_PIXEL = 4
_THUMBNAIL_SHAPE = (12, 12, 3)
_MAX_THUMBNAIL_ERROR = 12
_MAX_PAYLOAD_BYTES = 2**21
_GIF_COMMENT_INTRODUCER = b"\x21\xfe"
_GIF_BLOCK_BYTES = 255


class PreviewKeypoints(NamedTuple):
    """`pixels` (N, 13, 2) at `times` (N,), in a video of `image_size` (width, height) that lasts `seconds`."""

    times: np.ndarray
    pixels: np.ndarray
    image_size: tuple[int, int]
    seconds: float


class _Payload(NamedTuple):
    image_size: tuple[int, int]
    frame_count: int
    stride: int
    thumbnails: np.ndarray
    pixels: np.ndarray

    def matches_image(self, image: Image.Image, thumbnail_index: int) -> bool:
        errors = _create_thumbnail(image).astype(int) - self.thumbnails[thumbnail_index]
        return image.size == self.image_size and bool(np.abs(errors).max() <= _MAX_THUMBNAIL_ERROR)


def encode_keypoints(renderer: Renderer, frames: Sequence[int] | None = None) -> str:
    """Return the text to store in a file of the `frames` of `renderer`, by default of all."""
    frames = range(len(renderer.motion)) if frames is None else frames
    stride = max(1, int(renderer.motion.fps / _MIN_STORED_FPS))
    stored_frames = list(frames[::stride])
    keypoints = compute_keypoints(renderer.motion.joints[stored_frames])
    pixels = np.array(list(map(renderer.project_points, keypoints, stored_frames, strict=True)))
    units = np.rint(_UNITS_PER_PIXEL * pixels).clip(-(2**14), 2**14 - 1)
    parts = [
        _HEADER.pack(renderer.size, renderer.size, len(frames), stride),
        *(_create_thumbnail(renderer.render_frame(stored_frames[index])).tobytes() for index in (0, -1)),
        np.diff(units, axis=0, prepend=0).astype("<i2").tobytes(),
    ]
    return _PREFIX + base64.b64encode(zlib.compress(b"".join(parts))).decode()


def encode_gif_comment(text: str) -> bytes:
    """Return a GIF comment extension that holds `text`. It belongs directly before the trailer."""
    data = text.encode()
    blocks = [data[start : start + _GIF_BLOCK_BYTES] for start in range(0, len(data), _GIF_BLOCK_BYTES)]
    return _GIF_COMMENT_INTRODUCER + b"".join(bytes([len(block)]) + block for block in blocks) + b"\0"


def write_preview_frame(renderer: Renderer, index: int, path: StrPath, *, overwrite: bool = False) -> None:
    """Write the frame of `renderer` at `index` atomically, as a PNG with its keypoints in a text chunk."""
    check_writable(path := Path(path), overwrite)
    info = PngInfo()
    info.add_text(_PNG_KEYWORD, encode_keypoints(renderer, [index]))
    with wrap_errors(f"cannot write {path}", OSError), write_atomically(path) as temporary_path:
        renderer.render_frame(index).save(temporary_path, "PNG", pnginfo=info)


def read_image_keypoints(image: Image.Image) -> np.ndarray | None:
    """Return the pixels (13, 2) that the RGB `image` stores, or None if it has none that match it."""
    payload = _decode_payload(image.info.get(_PNG_KEYWORD, ""))
    return payload.pixels[0] if payload and payload.frame_count == 1 and payload.matches_image(image, 0) else None


def read_video_keypoints(path: Path) -> PreviewKeypoints | None:
    """Return the keypoints that the video `path` stores, or None if it has none that match it.

    Raises:
        MogicError: the video is unreadable.
    """
    with open_video(path) as container:
        tags = {name.lower(): value for name, value in container.metadata.items()}
        text = _read_gif_comment(path) if container.format.name == "gif" else tags.get(VIDEO_TAG, "")
    if (payload := _decode_payload(text)) is None:
        return None
    checked_frames = [0, (len(payload.pixels) - 1) * payload.stride]
    times: list[float] = []
    for index, frame in enumerate(iterate_video_frames(path, None, max(payload.image_size) + 1, checked_frames)):
        if frame.image is not None and not payload.matches_image(frame.image, checked_frames.index(index)):
            return None
        times.append(frame.start)
    if len(times) != payload.frame_count or len(set(times)) < len(times):
        return None
    return PreviewKeypoints(np.array(times[:: payload.stride]), payload.pixels, payload.image_size, frame.end)


def _create_thumbnail(image: Image.Image) -> np.ndarray:
    return np.asarray(image.resize(_THUMBNAIL_SHAPE[:2], Image.Resampling.BOX))


def _read_gif_comment(path: Path) -> str:
    """Return the comment that `encode_gif_comment` put at the end of the file, or an empty string."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _MAX_PAYLOAD_BYTES))
        tail = file.read()
    if (position := tail.rfind(_PREFIX.encode()) - 1) < 0:
        return ""
    blocks = []
    while position < len(tail) and (length := tail[position]):
        blocks.append(tail[position + 1 : position + 1 + length])
        position += 1 + length
    return b"".join(blocks).decode("latin-1")


def _decode_payload(text: str) -> _Payload | None:
    """Return the contents of `text`, or None if it is invalid or of another version."""
    if not text.startswith(_PREFIX):
        return None
    try:
        decompressor = zlib.decompressobj()
        data = decompressor.decompress(base64.b64decode(text.removeprefix(_PREFIX), validate=True), _MAX_PAYLOAD_BYTES)
        width, height, frame_count, stride = _HEADER.unpack_from(data)
        thumbnails = np.frombuffer(data, np.uint8, 2 * int(np.prod(_THUMBNAIL_SHAPE)), _HEADER.size)
        differences = np.frombuffer(data, "<i2", offset=_HEADER.size + thumbnails.size)
        differences = differences.reshape(len(range(0, frame_count, stride)), KEYPOINT_COUNT, 2)
    except ValueError, struct.error, zlib.error:
        return None
    if not (decompressor.eof and frame_count):
        return None
    pixels = differences.cumsum(0, dtype=np.int64) / _UNITS_PER_PIXEL
    return _Payload((width, height), frame_count, stride, thumbnails.reshape(2, *_THUMBNAIL_SHAPE), pixels)

"""A side-by-side preview of a video and the motion that was generated from it."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from mogic.animation import Motion
from mogic.animation.geometry import compute_heading, rotate_about_y
from mogic.errors import MogicError, wrap_errors
from mogic.files import StrPath, check_writable, write_atomically
from mogic.io.video import iterate_video_frames
from mogic.rendering import Renderer, RenderStyle
from mogic.representations.keypoints import HIP_KEYPOINTS, compute_keypoints
from mogic.tracking.reading import TRACKING_FPS
from mogic.tracking.track import PoseTrack, ProgressCallback, convert_to_pixels

_LEFT_CHAIN = [5, 3, 1, 7, 9, 11]
_RIGHT_CHAIN = [6, 4, 2, 8, 10, 12]
_VIEW_FIT_SECONDS = 5.0
_MAX_ASPECT_RATIO = 2


def check_comparison_path(path: Path, overwrite: bool) -> None:
    """Raise now the `MogicError` that `write_comparison` would raise for `path`."""
    if path.suffix.lower() != ".mp4":
        raise MogicError(f"the comparison must be an .mp4 file, not {path}")
    check_writable(path, overwrite)


def write_comparison(
    track: PoseTrack,
    motion: Motion,
    path: StrPath,
    *,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
) -> None:
    """Write an MP4 atomically: the footage with the tracked keypoints, and `motion` from about the same direction.

    Args:
        track: the result of `track_video`.
        motion: it is stretched to the duration of the video.
        path: an .mp4 file.
        overwrite: whether an existing file may be replaced.
        progress: called after each frame.

    Raises:
        MogicError: `track` has no video file, or `path` cannot be written.
    """
    from mogic.io.mp4 import encode_video

    check_comparison_path(path := Path(path), overwrite)
    with wrap_errors(f"cannot write {path}", OSError), write_atomically(path) as temporary_path:
        encode_video(render_comparison(track, motion, TRACKING_FPS, progress=progress), TRACKING_FPS, temporary_path)


def render_comparison(
    track: PoseTrack, motion: Motion, fps: float, size: int = 480, progress: ProgressCallback | None = None
) -> Iterator[Image.Image]:
    """Yield the images of `write_comparison` at `fps`, with a height of `size` pixels."""
    if track.path is None:
        raise MogicError("a comparison requires the track of a video file; this track has no path")
    renderer = Renderer(motion, size, _fit_view(track, motion))
    image_count = 0
    width = 0
    for frame in iterate_video_frames(track.path, fps, _MAX_ASPECT_RATIO * size):
        if frame.image is None:
            continue
        width = width or 2 * max(1, round(size * min(frame.image.width / frame.image.height, _MAX_ASPECT_RATIO) / 2))
        footage = ImageOps.contain(frame.image, (width, size))
        _draw_keypoints(footage, track, frame.start)
        while frame.ends_after(image_count / fps):
            image = Image.new("RGB", (width + size, size))
            image.paste(footage, ((width - footage.width) // 2, (size - footage.height) // 2))
            index = round(max(frame.start, image_count / fps) / track.seconds * len(motion))
            image.paste(renderer.render_frame(min(index, len(motion) - 1)), (width, 0))
            image_count += 1
            yield image
        if progress:
            progress(frame.progress)


def _draw_keypoints(image: Image.Image, track: PoseTrack, time: float) -> None:
    index = np.abs(track.times - time).argmin()
    if abs(track.times[index] - time) < 1 / TRACKING_FPS:
        pixels = convert_to_pixels(track.points[index], image.size)
        draw = ImageDraw.Draw(image)
        for chain, colour in ((_LEFT_CHAIN, RenderStyle.left), (_RIGHT_CHAIN, RenderStyle.right)):
            draw.line(pixels[chain].ravel().tolist(), tuple(map(int, colour)), max(1, image.height // 160))


def _fit_view(track: PoseTrack, motion: Motion) -> RenderStyle:
    """Return the style whose camera direction reproduces the start of `track` best."""
    selected = track.times <= track.times[0] + _VIEW_FIT_SECONDS
    frames = (track.times[selected] / track.seconds * len(motion)).round().astype(int).clip(max=len(motion) - 1)
    keypoints, points = (
        (values - values[:, HIP_KEYPOINTS].mean(1, keepdims=True)) * track.confidences[selected, :, None]
        for values in (compute_keypoints(motion.joints[frames]), track.points[selected])
    )
    points = points @ [1, 1j]

    def compute_similarity(angles: tuple[int, int]) -> float:
        azimuth, elevation = np.radians(angles)
        x, y, z = np.moveaxis(rotate_about_y(keypoints, -azimuth), -1, 0)
        projected = x + 1j * (y * np.cos(elevation) - z * np.sin(elevation))
        # The modulus of the complex correlation does not depend on the scale or on the camera's roll.
        return abs((np.vecdot(projected, points) / np.linalg.norm(projected, axis=1).clip(min=1e-9)).sum())

    azimuth, elevation = max(product(range(0, 360, 5), (5, 15, 25)), key=compute_similarity)
    heading = compute_heading(motion.joints[: round(motion.fps)].astype(np.float64), motion.fps)[0]
    return RenderStyle(azimuth=azimuth - np.degrees(heading), elevation=elevation)

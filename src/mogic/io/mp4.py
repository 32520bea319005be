"""An H.264 video preview."""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from itertools import chain
from pathlib import Path

from PIL import Image

from mogic.errors import wrap_errors
from mogic.extras import require_extra
from mogic.io.export import Export
from mogic.io.preview_keypoints import VIDEO_TAG, encode_keypoints
from mogic.rendering import Renderer

with require_extra("mp4", "writing MP4"):
    import av

_MAX_FPS = 60


def write(export: Export, path: Path) -> None:
    motion = export.motion.resample(min(export.motion.fps, _MAX_FPS))
    renderer = Renderer(motion)

    def render_images() -> Iterator[Image.Image]:
        for index, image in enumerate(renderer):
            export.report_progress(index / len(motion))
            yield image

    tags = {"comment": motion.text or "", VIDEO_TAG: encode_keypoints(renderer)}
    encode_video(render_images(), motion.fps, path, tags)


def encode_video(images: Iterator[Image.Image], fps: float, path: Path, tags: Mapping[str, str] | None = None) -> None:
    """Write one or more `images` of one size, with even sides, to `path` at `fps`. `tags` is the file's metadata."""
    first_image = next(images)
    with (
        wrap_errors("the video encoder failed", av.FFmpegError),
        path.open("wb") as file,
        av.open(file, "w", "mp4") as container,
    ):
        container.metadata.update(tags or {})
        rate = Fraction(fps).limit_denominator(1001)
        options = {"crf": "20", "preset": "veryfast"}
        stream = container.add_stream(
            "h264", rate, options, width=first_image.width, height=first_image.height, pix_fmt="yuv420p"
        )
        for image in chain([first_image], images):
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())

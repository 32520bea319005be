"""MediaPipe's PoseLandmarker, behind a worker process.

The process isolates MediaPipe's native logging and its telemetry, and lets decoding run on another core.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from typing import IO, NamedTuple

import numpy as np
from PIL import Image

from mogic.errors import MogicError
from mogic.extras import require_extra
from mogic.tracking import worker
from mogic.tracking.pose_model import find_pose_model

type Box = tuple[float, float, float, float]
"""Left, top, right and bottom in pixels. It may extend beyond the image."""

_KEYPOINT_LANDMARKS = [0, 11, 12, 13, 14, 15, 16, 23, 24, 25, 26, 27, 28]
_MAX_INPUT_SIZE = 512
_OFFLINE_ENVIRONMENT = {"https_proxy": "disabled://none", "HTTPS_PROXY": "disabled://none"}
"""MediaPipe uploads usage metrics with libcurl and has no setting for that. With this proxy, libcurl never connects."""


class Detection(NamedTuple):
    """A person's `pixels` (13, 2), their `visibilities` (13,), and `camera_points` (13, 3) as in `PoseTrack`."""

    pixels: np.ndarray
    visibilities: np.ndarray
    camera_points: np.ndarray

    @property
    def center(self) -> np.ndarray:
        return (self.pixels.min(0) + self.pixels.max(0)) / 2

    @property
    def size(self) -> float:
        """The diagonal of the keypoints' bounding box, in pixels."""
        return max(1.0, float(np.linalg.norm(np.ptp(self.pixels, axis=0))))


@dataclass(frozen=True)
class Landmarker:
    """A connection to the worker `process`, whose stderr is `log_file`."""

    process: subprocess.Popen[bytes]
    log_file: IO[bytes]

    def detect_people(self, image: Image.Image, box: Box) -> list[Detection]:
        """Return every person in the `box` of `image`."""
        return self._send_request(image, box, is_tracked=False)

    def follow_person(self, image: Image.Image, box: Box) -> Detection | None:
        """Return the person who was at about the same position in the previous call's box, or else any person."""
        return next(iter(self._send_request(image, box, is_tracked=True)), None)

    def reset_tracking(self) -> None:
        """Make the next `follow_person` detect a person anew."""
        self.follow_person(Image.new("RGB", (64, 64)), (0, 0, 64, 64))

    def _send_request(self, image: Image.Image, box: Box, is_tracked: bool) -> list[Detection]:
        assert self.process.stdin and self.process.stdout
        left, top, right, bottom = map(round, box)
        crop = image.crop((left, top, max(right, left + 1), max(bottom, top + 1)))
        crop_size = crop.size
        crop.thumbnail((_MAX_INPUT_SIZE, _MAX_INPUT_SIZE), Image.Resampling.BILINEAR, reducing_gap=1.5)
        with suppress(OSError):  # A worker that has exited is reported below.
            self.process.stdin.write(worker.REQUEST_HEADER.pack(is_tracked, crop.height, crop.width) + crop.tobytes())
            self.process.stdin.flush()
        if not (header := self.process.stdout.read(worker.RESPONSE_HEADER.size)):
            status = self.process.wait()
            self.log_file.seek(0)
            last_line = self.log_file.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise MogicError(f"MediaPipe exited with status {status}: {last_line:.300}")
        shape = (*worker.RESPONSE_HEADER.unpack(header), *worker.LANDMARK_SHAPE)
        people = np.frombuffer(self.process.stdout.read(4 * int(np.prod(shape))), "<f4").reshape(shape)
        return [
            Detection(person[:, :2] * crop_size + (left, top), person[:, 2], person[:, 3:] * [1, -1, -1])
            for person in people[:, _KEYPOINT_LANDMARKS]
        ]


@contextmanager
def open_landmarker() -> Iterator[Landmarker]:
    """Start the worker, and stop it when the block ends.

    Raises:
        MogicError: MediaPipe is not installed, or the pose model cannot be obtained.
    """
    with require_extra("video", "tracking a person"):
        if find_spec("mediapipe") is None:
            raise ModuleNotFoundError(name="mediapipe")
    command = [sys.executable, "-P", worker.__file__, str(find_pose_model())]
    environment = {name: value for name, value in os.environ.items() if name.lower() != "no_proxy"}
    with tempfile.TemporaryFile() as log_file:
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log_file,
            env=environment | _OFFLINE_ENVIRONMENT,
        )
        try:
            yield Landmarker(process, log_file)
        finally:
            process.kill()
            process.communicate()

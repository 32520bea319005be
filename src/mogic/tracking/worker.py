"""The process that runs MediaPipe: `python -P worker.py MODEL`. It imports nothing from `mogic`.

A request on stdin is `REQUEST_HEADER` and the RGB bytes of an image. A response on stdout is `RESPONSE_HEADER` and
float32 (count, 33, 6): the normalized x and y, the visibility, and the 3D point in metres.
"""

import itertools
import os
import struct
import sys
from types import ModuleType
from typing import Any

import numpy as np

REQUEST_HEADER = struct.Struct("<?II")
"""Whether the image continues the tracked sequence, and its height and width."""
RESPONSE_HEADER = struct.Struct("<I")
"""The number of people."""
LANDMARK_SHAPE = (33, 6)
MAX_PERSON_COUNT = 6
_TIMESTAMP_STEP_MILLISECONDS = 100_000
"""Long enough to disable MediaPipe's causal landmark filter, which would delay fast movements."""
_MIN_DETECTION_CONFIDENCE = 0.4


def serve_requests(model_path: str) -> None:
    """Answer requests with the PoseLandmarker in `model_path`, until stdin is closed."""
    responses = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    # Only MediaPipe's drawing helpers use these, which take seconds to import. OpenCV also requires libGL.
    sys.modules.update({name: ModuleType(name) for name in ("cv2", "matplotlib", "matplotlib.pyplot")})
    import mediapipe

    vision = mediapipe.tasks.vision

    def create_landmarker(running_mode: Any, person_count: int) -> Any:
        options = vision.PoseLandmarkerOptions(
            mediapipe.tasks.BaseOptions(model_path),
            running_mode,
            num_poses=person_count,
            min_pose_detection_confidence=_MIN_DETECTION_CONFIDENCE,
        )
        return vision.PoseLandmarker.create_from_options(options)

    detector = create_landmarker(vision.RunningMode.IMAGE, MAX_PERSON_COUNT)
    tracker = create_landmarker(vision.RunningMode.VIDEO, 1)
    timestamps = itertools.count(0, _TIMESTAMP_STEP_MILLISECONDS)
    while header := sys.stdin.buffer.read(REQUEST_HEADER.size):
        is_tracked, height, width = REQUEST_HEADER.unpack(header)
        pixels = np.frombuffer(sys.stdin.buffer.read(height * width * 3), np.uint8).reshape(height, width, 3)
        image = mediapipe.Image(mediapipe.ImageFormat.SRGB, pixels)
        result = tracker.detect_for_video(image, next(timestamps)) if is_tracked else detector.detect(image)
        people = [
            [
                (point.x, point.y, point.visibility, world.x, world.y, world.z)
                for point, world in zip(points, world_points, strict=True)
            ]
            for points, world_points in zip(result.pose_landmarks, result.pose_world_landmarks, strict=True)
        ]
        responses.write(RESPONSE_HEADER.pack(len(people)) + np.array(people, "<f4").tobytes())
        responses.flush()


if __name__ == "__main__":
    serve_requests(sys.argv[1])
    os._exit(0)  # Skips MediaPipe's finalizers, which upload usage metrics.

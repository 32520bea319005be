"""A `PoseTrack` from a video file or from photos."""

import itertools
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from numbers import Integral
from pathlib import Path

import numpy as np
from PIL import Image

from mogic.errors import MogicError, MogicWarning
from mogic.files import StrPath
from mogic.io.images import ImageInput, open_image
from mogic.io.preview_keypoints import read_image_keypoints, read_video_keypoints
from mogic.io.video import VideoFrame, iterate_video_frames, list_image_inputs
from mogic.representations.keypoints import KEYPOINT_COUNT
from mogic.tracking.follower import PersonFollower, list_people, select_person
from mogic.tracking.landmarker import Detection, open_landmarker
from mogic.tracking.swaps import correct_side_swaps
from mogic.tracking.track import PoseTrack, ProgressCallback, normalize_pixels

TRACKING_FPS = 15
_MAX_FRAME_SIZE = 1280
_MIN_CONFIDENCE = 0.25
"""Of an occluded keypoint inside the image, whose position MediaPipe infers."""
_FULL_VISIBILITY = 0.8
_MIN_REPORTED_ABSENCE_SECONDS = 1.0
_THUMBNAIL_SIZE = 24
_MIN_CUT_DIFFERENCE = 0.07
_CUT_AVERAGING_RATE = 0.3
_MIN_CUT_RATIO = 4.0
"""A cut changes the thumbnail by this many times the recent mean change."""

type _Sample = tuple[float, np.ndarray, np.ndarray, np.ndarray]
"""A time, points, confidences and camera points, as in `PoseTrack`."""


def track_video(video: StrPath, person: int | None = None, progress: ProgressCallback | None = None) -> PoseTrack:
    """Follow one person through a video. A preview that `Motion.save` wrote supplies its stored keypoints.

    Args:
        video: a video file of at most 600 s.
        person: the person's number from the left, from 1, in the first frame that shows that many people. None is the
            largest person in the first frame that shows any.
        progress: called after each frame.

    Raises:
        MogicError: the video is unreadable or lacks that person, or MediaPipe or its model is unavailable.

    Warns:
        MogicWarning: one of several people was selected by default, or the person is absent for over a second.
    """
    _validate_person(person)
    path = Path(video)
    if preview := read_video_keypoints(path):
        if person not in (None, 1):
            raise MogicError(f"person {person} was requested, but {path} shows 1 person")
        times, pixels, image_size, seconds = preview
        return PoseTrack(times, normalize_pixels(pixels, image_size), np.ones(pixels.shape[:2]), seconds, path=path)

    samples: list[_Sample] = []
    cut_detector = _CutDetector()
    with open_landmarker() as landmarker, _prefetch_frames(path) as frames:
        follower = PersonFollower(landmarker, person)
        for frame in frames:
            if frame.image is not None:
                if cut_detector.add_frame(frame.image, frame.start):
                    follower.start_shot()
                if detection := follower.find_person(frame.image, frame.start):
                    samples.append(_create_sample(frame.start, detection, frame.image))
            if progress:
                progress(frame.progress)
    if not samples:
        raise _create_missing_person_error(str(path), person, follower.person_count)
    if person is None and follower.person_count > 1:
        _warn_about_selection(str(path), follower.person_count, follower.selected_number)
    track = _stack_samples(samples, frame.end)
    absent_seconds = track.seconds - sum(end - start for start, end in track.find_visible_intervals())
    if absent_seconds > _MIN_REPORTED_ABSENCE_SECONDS:
        message = f"the person was not found in {absent_seconds:.1f} s of the {track.seconds:.1f} s of {path}"
        warnings.warn(f"{message}; the motion there is generated without the footage", MogicWarning, stacklevel=2)
    return correct_side_swaps(replace(track, cut_times=tuple(cut_detector.cut_times), path=path))


def track_images(
    images: ImageInput | Iterable[ImageInput], person: int | None = None, progress: ProgressCallback | None = None
) -> PoseTrack:
    """Find one person in each photo. A frame that `write_preview_frame` wrote supplies its stored keypoints.

    Args:
        images: one image or several in order: files, Pillow images or uint8 arrays.
        person: the person's number from the left in each photo, from 1. None is the largest.
        progress: called after each photo.

    Raises:
        MogicError: an image is unreadable, none shows that person, or MediaPipe or its model is unavailable.

    Warns:
        MogicWarning: one of several people was selected by default, or a photo lacks the person and is skipped.
    """
    _validate_person(person)
    inputs = list_image_inputs(None, images) or []
    samples: list[_Sample] = []
    skipped_numbers = []
    person_count = 0
    has_camera_points = True
    with ExitStack() as stack:
        landmarker = None
        for number, source in enumerate(inputs, 1):
            image = open_image(source)
            if person in (None, 1) and (pixels := read_image_keypoints(image)) is not None:
                detection: Detection | None = Detection(pixels, np.ones(KEYPOINT_COUNT), np.zeros((KEYPOINT_COUNT, 3)))
                has_camera_points = False
            else:
                landmarker = landmarker or stack.enter_context(open_landmarker())
                people = list_people(landmarker, image)
                person_count = max(person_count, len(people))
                index = select_person(people, person)
                detection = None if index is None else people[index]
                if index is not None and person is None and len(people) > 1:
                    _warn_about_selection(f"image {number}", len(people), index + 1)
            if detection is None:
                skipped_numbers.append(str(number))
            else:
                samples.append(_create_sample(number - 0.5, detection, image))
            if progress:
                progress(number / len(inputs))
    if not samples:
        raise _create_missing_person_error("the images", person, person_count)
    if skipped_numbers:
        message = f"skipped {len(skipped_numbers)} image(s) in which the person was not found"
        warnings.warn(f"{message}: number {', '.join(skipped_numbers):.200}", MogicWarning, stacklevel=2)
    track = replace(_stack_samples(samples, len(inputs)), is_continuous=False)
    return track if has_camera_points else replace(track, camera_points=None)


class _CutDetector:
    """Finds the frames at which the whole image changes far more than in the preceding ones."""

    def __init__(self) -> None:
        self.cut_times: list[float] = []
        self._thumbnail: np.ndarray | None = None
        self._mean_difference = _MIN_CUT_DIFFERENCE / 2

    def add_frame(self, image: Image.Image, time: float) -> bool:
        """Return whether `image`, displayed at `time` seconds, starts a new shot."""
        coarse = image.resize((4 * _THUMBNAIL_SIZE,) * 2, Image.Resampling.NEAREST).reduce(4)
        previous = self._thumbnail
        self._thumbnail = np.asarray(coarse) / 255
        if previous is None:
            return False
        # The median ignores a person who moves in front of a still background.
        difference = float(np.median(np.abs(self._thumbnail - previous).mean(-1)))
        if difference > max(_MIN_CUT_DIFFERENCE, _MIN_CUT_RATIO * self._mean_difference):
            self.cut_times.append(time)
        self._mean_difference += _CUT_AVERAGING_RATE * (difference - self._mean_difference)
        return time in self.cut_times[-1:]


@contextmanager
def _prefetch_frames(path: Path) -> Iterator[Iterator[VideoFrame]]:
    """Yield an iterator over the frames of `path`, which a thread decodes ahead of the caller."""
    with (
        closing(iterate_video_frames(path, TRACKING_FPS, _MAX_FRAME_SIZE)) as frames,
        ThreadPoolExecutor(1) as executor,
    ):
        results = executor.map(lambda _: next(frames, None), itertools.count(), buffersize=6)
        yield iter(lambda: next(results), None)


def _create_sample(time: float, detection: Detection, image: Image.Image) -> _Sample:
    is_inside = ((detection.pixels >= 0) & (detection.pixels <= image.size)).all(1)
    confidences = (detection.visibilities / _FULL_VISIBILITY).clip(_MIN_CONFIDENCE, 1) * is_inside
    return time, normalize_pixels(detection.pixels, image.size), confidences, detection.camera_points


def _stack_samples(samples: list[_Sample], seconds: float) -> PoseTrack:
    times, points, confidences, camera_points = map(np.array, zip(*samples, strict=True))
    return PoseTrack(times, points, confidences, seconds, camera_points)


def _validate_person(person: int | None) -> None:
    if person is not None and (isinstance(person, bool) or not isinstance(person, Integral) or person < 1):
        raise MogicError(f"the person's number must be a whole number from 1, not {person!r}")


def _create_missing_person_error(subject: str, person: int | None, person_count: int) -> MogicError:
    if person_count:
        return MogicError(f"person {person} was requested, but at most {person_count} were found at once in {subject}")
    return MogicError(f"no person was found in {subject}")


def _warn_about_selection(subject: str, person_count: int, selected_number: int | None) -> None:
    warnings.warn(
        f"{subject} shows {person_count} people; the largest is used, number {selected_number} from the left. "
        "Select another with --video-person (video_person=)",
        MogicWarning,
        stacklevel=3,
    )

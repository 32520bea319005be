"""Reading `VisualOptions`: as keypoints, or as the images of a model with frame embeddings."""

from pathlib import Path

from mogic.errors import MogicError
from mogic.inference.generation import KeypointCondition
from mogic.inference.options import VisualOptions
from mogic.io.video import VisualInput, list_image_inputs, read_visual_input
from mogic.tracking import PoseTrack, track_images, track_video
from mogic.tracking.track import ProgressCallback

_TRACKING_PROGRESS_RATIO = 0.75


def create_keypoint_condition(options: VisualOptions, motion_count: int) -> KeypointCondition:
    """Track the person in `options`. Its progress callback also covers the generation of `motion_count` motions."""
    video = options.get("video")
    person = options.get("video_person")
    progress = options.get("progress")
    tracking_ratio = 0 if isinstance(video, PoseTrack) else _TRACKING_PROGRESS_RATIO
    if isinstance(video, PoseTrack):
        if options.get("images") is not None or person is not None:
            raise MogicError("images and video_person cannot be combined with a PoseTrack as video")
        track = video
    else:
        tracking_progress = progress and (lambda ratio: progress(tracking_ratio * ratio))
        if (images := list_image_inputs(video, options.get("images"))) is not None:
            track = track_images(images, person, tracking_progress)
        else:
            assert video is not None
            track = track_video(Path(video), person, tracking_progress)
    sampling_progress = progress and _accumulate_progress(progress, tracking_ratio, motion_count)
    return KeypointCondition(track, bool(options.get("loose_video")), sampling_progress)


def read_embedded_images(options: VisualOptions, size: int) -> VisualInput:
    """Return the images of `size` pixels that a model with frame embeddings reads from `options`."""
    video = options.get("video")
    if isinstance(video, PoseTrack) or options.get("video_person") is not None:
        raise MogicError(
            "this model embeds whole frames (config.vision is set), so video_person and a PoseTrack are not supported"
        )
    return read_visual_input(video, options.get("images"), size)


def _accumulate_progress(progress: ProgressCallback, start_ratio: float, motion_count: int) -> ProgressCallback:
    """Return a callback for `motion_count` consecutive runs to 1, which reports from `start_ratio` to 1 in all."""
    completed_count = 0

    def report_progress(ratio: float) -> None:
        nonlocal completed_count
        progress(start_ratio + (1 - start_ratio) * min(1, (completed_count + ratio) / motion_count))
        completed_count += ratio == 1

    return report_progress

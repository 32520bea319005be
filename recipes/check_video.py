"""Measure motion from video with a model that follows keypoints. docs/video.md has the results.

python recipes/check_video.py projected DATASET     joint errors on validation clips, through random cameras
python recipes/check_video.py views DIRECTORY       joint errors on calibrated views, against their triangulation
python recipes/check_video.py sheets OUTPUT VIDEO...    a contact sheet of each video and its samples
python recipes/check_video.py speed VIDEO           the time and peak memory of `mogic generate --video`

For `views`, DIRECTORY has cam01.mp4 to cam04.mp4 and Calib.qca.txt from Pose2Sim's Demo_SinglePerson.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from mogic import MoGIC, Motion
from mogic.animation.contacts import compute_horizontal_speeds
from mogic.animation.geometry import interpolate_frames, rotate_about_y
from mogic.animation.humanoid import PELVIS, TOES
from mogic.data import Dataset
from mogic.io.video import iterate_video_frames
from mogic.representations.keypoints import HIP_KEYPOINTS, compute_keypoints
from mogic.tracking import PoseTrack, track_video
from mogic.tracking.comparison import render_comparison
from mogic.tracking.track import convert_to_pixels

QUALISYS_UNITS_PER_PIXEL = 64
SHEET_COLUMNS = 12
SHEET_CELL_SIZE = 160


def load_track(video: Path, cache_directory: Path | None) -> PoseTrack:
    """Track `video`, or read the result of an earlier run from `cache_directory`."""
    if cache_directory is None:
        return track_video(video)
    if not (path := cache_directory / f"{video.name}.npz").exists():
        cache_directory.mkdir(parents=True, exist_ok=True)
        np.savez(path, **{name: value for name, value in asdict(track_video(video)).items() if name != "path"})
    with np.load(path) as stored:
        values = {name: array if array.ndim else array.item() for name, array in stored.items()}
    return PoseTrack(**values | {"cut_times": tuple(values["cut_times"]), "path": video})


def compute_joint_error(motion: Motion, reference: Motion) -> float:
    """Return the mean distance of the 21 joints relative to the pelvis, after one rotation about Y for the clip."""
    joints, expected = (one.joints[:, 1:] - one.joints[:, [PELVIS]] for one in (motion, reference))
    yaw = np.angle(np.vdot(joints[..., 2] + 1j * joints[..., 0], expected[..., 2] + 1j * expected[..., 0]))
    return float(np.linalg.norm(rotate_about_y(joints, yaw) - expected, axis=-1).mean())


def compute_support_speed(motion: Motion) -> float:
    return float(compute_horizontal_speeds(motion.joints[:, TOES], motion.fps).min(1).mean())


def check_projected(model: MoGIC, dataset_directory: Path, clip_count: int, seed: int) -> None:
    # It imports torch, whose memory would count towards the peak of the child process in `check_speed`.
    from mogic.evaluation.projection import project_motion

    dataset = Dataset(dataset_directory)
    clips = [clip for clip in dataset.clips("val", "All") if clip.end - clip.start >= 2 * dataset.fps]
    indices = np.random.default_rng(seed).permutation(len(clips))[:clip_count]
    references = [dataset.motion(clips[index]) for index in indices]
    print(f"{len(references)} clips; support foot {np.mean(list(map(compute_support_speed, references))):.3f} m/s")
    for name, has_noise, is_loose in (("exact", False, False), ("noisy", True, False), ("noisy, loose", True, True)):
        rows = []
        for index, reference in enumerate(references):
            track = project_motion(reference, np.random.default_rng([seed, index]), has_noise)
            motion = model.generate(video=track, seed=index, loose_video=is_loose)
            rows.append((100 * compute_joint_error(motion, reference), compute_support_speed(motion)))
        errors, speeds = np.transpose(rows)
        print(
            f"{name}: mean {errors.mean():.2f} ± {1.96 * errors.std() / len(errors) ** 0.5:.2f} cm, median "
            f"{np.median(errors):.2f}, 90th percentile {np.percentile(errors, 90):.2f}; support foot "
            f"{speeds.mean():.3f} m/s",
            flush=True,
        )


def compute_rays(camera: ElementTree.Element, track: PoseTrack) -> tuple[np.ndarray, np.ndarray]:
    """Return the position (3,) of a Qualisys `camera` in metres, and the directions (N, 13, 3) of its keypoints."""
    transform, intrinsic = (
        {name: float(value) for name, value in camera.find(tag).attrib.items()} for tag in ("transform", "intrinsic")
    )
    image = next(iterate_video_frames(track.path, 1, sys.maxsize)).image
    pixels = QUALISYS_UNITS_PER_PIXEL * convert_to_pixels(track.points, image.size)
    center, focal_lengths = ([intrinsic[name + axis] for axis in "UV"] for name in ("centerPoint", "focalLength"))
    points = (pixels - center) / focal_lengths
    squares = np.square(points).sum(-1, keepdims=True)
    points /= 1 + intrinsic["radialDistortion1"] * squares + intrinsic["radialDistortion2"] * squares**2
    rotation = [[transform[f"r{row}{column}"] for column in "123"] for row in "123"]
    rays = np.concatenate([points * [1, -1], -np.ones_like(squares)], axis=-1) @ rotation
    return np.array([transform[axis] for axis in "xyz"]) / 1000, rays / np.linalg.norm(rays, axis=-1, keepdims=True)


def triangulate_keypoints(cameras: list[ElementTree.Element], tracks: list[PoseTrack]) -> np.ndarray:
    """Return the points (N, 13, 3) nearest to the rays of all views, with outlying rays weighted down."""
    origins, rays = map(np.array, zip(*map(compute_rays, cameras, tracks, strict=True), strict=True))
    projectors = np.eye(3) - rays[..., None] * rays[..., None, :]
    origins = origins[:, None, None]
    weights = confidences = np.array([track.confidences for track in tracks]) + 1e-3
    for _ in range(10):
        weighted = weights[..., None, None] * projectors
        points = np.linalg.solve(weighted.sum(0), np.matvec(weighted, origins).sum(0)[..., None])[..., 0]
        distances = np.linalg.norm(np.matvec(projectors, points - origins), axis=-1)
        weights = confidences / (1 + (distances / 0.05) ** 2)
    print(f"{len(points)} frames; median distance from a ray to its point {100 * np.median(distances):.1f} cm")
    return points


def compute_aligned_errors(keypoints: np.ndarray, reference: np.ndarray) -> tuple[float, float]:
    """Return the mean errors in cm of 12 limb joints from the hips: with one rotation and scale, and one per frame."""
    keypoints, reference = (one[:, 1:] - one[:, HIP_KEYPOINTS].mean(1, keepdims=True) for one in (keypoints, reference))

    def compute_error(points: np.ndarray, expected: np.ndarray) -> float:
        points = Rotation.align_vectors(expected, points)[0].apply(points)
        points *= np.vdot(points, expected) / np.vdot(points, points)
        return 100 * float(np.linalg.norm(points - expected, axis=-1).mean())

    frame_errors = list(map(compute_error, keypoints, reference, strict=True))
    return compute_error(keypoints.reshape(-1, 3), reference.reshape(-1, 3)), float(np.mean(frame_errors))


def check_views(model: MoGIC, directory: Path, sample_count: int, cache_directory: Path | None) -> None:
    cameras = ElementTree.parse(directory / "Calib.qca.txt").findall("cameras/camera")
    tracks = [load_track(directory / f"{camera.get('serial')}.mp4", cache_directory) for camera in cameras]
    reference = triangulate_keypoints(cameras, tracks)
    rows = []
    for track in tracks:
        errors = [
            compute_aligned_errors(
                interpolate_frames(compute_keypoints(motion.joints), track.times * motion.fps), reference
            )
            for motion in model.generate([None] * sample_count, video=track, seed=0)
        ]
        rows.append([*np.mean(errors, axis=0), *compute_aligned_errors(track.camera_points, reference)])
    for name, row in zip([*(track.path.stem for track in tracks), "mean"], [*rows, np.mean(rows, axis=0)], strict=True):
        print("{}: ours {:.1f} cm (per frame {:.1f}), MediaPipe {:.1f} cm (per frame {:.1f})".format(name, *row))


def crop_footage(image: Image.Image, track: PoseTrack, time: float) -> Image.Image:
    """Return the square around the person in the footage half of a comparison `image`."""
    footage = image.crop((0, 0, image.width - image.height, image.height))
    pixels = convert_to_pixels(track.points[np.abs(track.times - time).argmin()], footage.size)
    center = (pixels.min(0) + pixels.max(0)) / 2
    radius = 0.7 * np.ptp(pixels, axis=0).max()
    return footage.crop((*(center - radius), *(center + radius)))


def write_sheets(
    model: MoGIC, videos: list[Path], output_directory: Path, sample_count: int, cache_directory: Path | None
) -> None:
    """Write an image for each video: a row of the footage, and below it a row for each sample."""
    output_directory.mkdir(parents=True, exist_ok=True)
    for video in videos:
        track = load_track(video, cache_directory)
        fps = SHEET_COLUMNS / track.seconds
        rows = []
        for motion in model.generate([None] * sample_count, video=track, seed=0):
            images = list(render_comparison(track, motion, fps))[:SHEET_COLUMNS]
            rows = rows or [[crop_footage(image, track, index / fps) for index, image in enumerate(images)]]
            rows.append([image.crop((image.width - image.height, 0, *image.size)) for image in images])
        cells = [np.hstack([image.resize((SHEET_CELL_SIZE,) * 2) for image in row]) for row in rows]
        Image.fromarray(np.vstack(cells)).save(path := output_directory / f"{video.stem}.png")
        print(path, flush=True)


def check_speed(model_path: str | None, video: Path) -> None:
    """Time the whole command, including its start."""
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "mogic", "generate", "--video", str(video), "--seed", "0"]
        command += ["-o", f"{directory}/motion.npz", *(["--model", model_path] if model_path else [])]
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - start
        duration = Motion.load(f"{directory}/motion.npz").seconds
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"{duration:.1f} s of video: {seconds:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} CPU s, "
        f"largest process {usage.ru_maxrss / 1024:.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("check", choices=["projected", "views", "sheets", "speed"])
    parser.add_argument("paths", type=Path, nargs="+")
    parser.add_argument("--model", help="a model directory; by default the bundled model")
    parser.add_argument("--cache", type=Path, help="a directory that keeps the tracks between runs")
    parser.add_argument("--clips", type=int, default=100, help="validation clips")
    parser.add_argument("--samples", type=int, default=3, help="motions for each video")
    parser.add_argument("--seed", type=int, default=0, help="selects the clips and cameras")
    arguments = parser.parse_args()
    path, *other_paths = arguments.paths
    if arguments.check == "speed":
        check_speed(arguments.model, path)
        return
    model = MoGIC.from_pretrained(arguments.model)
    if arguments.check == "projected":
        check_projected(model, path, arguments.clips, arguments.seed)
    elif arguments.check == "views":
        check_views(model, path, arguments.samples, arguments.cache)
    else:
        write_sheets(model, other_paths, path, arguments.samples, arguments.cache)


if __name__ == "__main__":
    main()

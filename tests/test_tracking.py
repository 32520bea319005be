"""Keypoints from footage: the pose model's download, stored preview keypoints, and following one person."""

import io
import os
import shutil
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from zipfile import ZipFile

import av
import numpy as np
import pytest
from PIL import Image, ImageOps

import bodies
from mogic import MogicError
from mogic.errors import MogicWarning
from mogic.evaluation.projection import project_motion
from mogic.io.mp4 import encode_video
from mogic.io.preview_keypoints import VIDEO_TAG, read_video_keypoints, write_preview_frame
from mogic.io.video import iterate_video_frames
from mogic.models import storage
from mogic.rendering import Renderer, RenderStyle
from mogic.representations.keypoints import HIP_KEYPOINTS, LEG_KEYPOINTS, compute_keypoints
from mogic.tracking import PoseTrack, pose_model, track_images, track_video
from mogic.tracking.observations import sample_observations
from mogic.tracking.swaps import correct_side_swaps
from mogic.tracking.track import convert_to_pixels
from test_docs import CURRENT_PAGES, read_examples, run_examples

FPS = 10
LEFT_WRIST = 5
RIGHT_WRIST = 6


def create_model_archive(network=b"\0\0\0\0TFL3" + bytes(range(256))):
    buffer = io.BytesIO()
    with ZipFile(buffer, "w") as archive:
        archive.writestr("pose_detector.tflite", network)
        archive.writestr("pose_landmarks_detector.tflite", network)
    return buffer.getvalue()


@pytest.fixture
def model_server(monkeypatch, tmp_path):
    """A local replacement for the download URL. It sends `body` with `status`, and announces `length` bytes."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.request_count += 1
            self.send_response(server.status)
            self.send_header("Content-Length", str(server.length or len(server.body)))
            self.end_headers()
            self.wfile.write(server.body)

        def log_message(self, *arguments):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    vars(server).update(body=create_model_archive(), status=200, length=None, request_count=0)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setattr(pose_model, "MODEL_URL", f"http://127.0.0.1:{server.server_port}/pose.task")
    monkeypatch.delenv("MOGIC_POSE_MODEL")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def without_pose_model(monkeypatch, tmp_path):
    monkeypatch.setenv("MOGIC_POSE_MODEL", str(tmp_path / "absent.task"))


@pytest.fixture
def with_pose_model():
    if not Path(os.environ["MOGIC_POSE_MODEL"]).is_file():
        pytest.skip("needs the pose model in ../shared or in MOGIC_POSE_MODEL")


def test_pose_model_is_downloaded_once_and_again_if_corrupted(model_server):
    path = pose_model.find_pose_model()
    assert pose_model.find_pose_model() == path and model_server.request_count == 1
    path.write_bytes(b"corrupted")
    assert pose_model.find_pose_model().read_bytes() == model_server.body


@pytest.mark.parametrize(
    "response",
    [
        {"status": 404},
        {"body": b"<html>Sign in to this network</html>"},
        {"body": create_model_archive()[:300], "length": len(create_model_archive())},
        {"body": create_model_archive().replace(b"abc", b"abd", 1)},
        {"body": create_model_archive(b"not a network")},
    ],
    ids=["missing", "html", "truncated", "checksum", "contents"],
)
def test_invalid_download_is_not_kept(model_server, tmp_path, response):
    vars(model_server).update(response)
    with pytest.raises(MogicError, match=r"cannot download the pose model.*set MOGIC_POSE_MODEL"):
        pose_model.find_pose_model()
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_invalid_named_pose_model_is_not_replaced_by_a_download(model_server, monkeypatch, tmp_path):
    monkeypatch.setenv("MOGIC_POSE_MODEL", str(tmp_path / "absent.task"))
    with pytest.raises(MogicError, match=r"absent\.task, which MOGIC_POSE_MODEL names"):
        pose_model.find_pose_model()
    assert model_server.request_count == 0


def test_worker_failure_is_one_error(monkeypatch, tmp_path, capfd):
    (path := tmp_path / "pose.task").write_bytes(create_model_archive())
    monkeypatch.setenv("MOGIC_POSE_MODEL", str(path))
    with pytest.raises(MogicError, match="MediaPipe exited with status"):
        track_images(Image.new("RGB", (64, 64)))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(("name", "fps"), [("walk.mp4", 20), ("walk.mp4", 60), ("walk.gif", 20)])
def test_preview_stores_its_keypoints(without_pose_model, tmp_path, name, fps):
    motion = bodies.make_walk(0.5, fps=fps)
    motion.save(tmp_path / name)
    track = track_video(tmp_path / name)
    frame = round(track.times[-1] * fps)
    expected = Renderer(motion).project_points(compute_keypoints(motion.joints)[frame], frame)
    np.testing.assert_allclose(convert_to_pixels(track.points[-1], (480, 480)), expected, atol=0.2)
    assert track.seconds == pytest.approx(motion.seconds, abs=0.01)


def test_png_frame_stores_its_keypoints(without_pose_model, tmp_path):
    renderer = Renderer(bodies.make_standing_motion(0.2, left_arm=80))
    write_preview_frame(renderer, 1, tmp_path / "pose.png")
    (points,) = track_images(tmp_path / "pose.png").points
    assert points[LEFT_WRIST, 1] > points[0, 1] > points[RIGHT_WRIST, 1]
    with Image.open(tmp_path / "pose.png") as image, pytest.raises(MogicError, match="MOGIC_POSE_MODEL"):
        track_images(ImageOps.mirror(image))


@pytest.mark.parametrize("edit", ["none", "trim", "resize", "mirror", "reverse", "corrupt", "version"])
def test_stored_keypoints_of_an_edited_preview_are_ignored(tmp_path, edit):
    bodies.make_walk(0.5).save(source := tmp_path / "walk.mp4")
    with av.open(source) as container:
        text = container.metadata[VIDEO_TAG]
        images = [frame.to_image() for frame in container.decode(video=0)]
    images = {
        "trim": images[:-1],
        "resize": [image.reduce(2) for image in images],
        "mirror": list(map(ImageOps.mirror, images)),
        "reverse": images[::-1],
    }.get(edit, images)
    text = {"corrupt": text[:-40], "version": text.replace("/1:", "/2:")}.get(edit, text)
    encode_video(iter(images), 20, tmp_path / "edited.mp4", {VIDEO_TAG: text})
    assert (read_video_keypoints(tmp_path / "edited.mp4") is None) == (edit != "none")


def test_preview_converted_to_webm_keeps_its_keypoints(without_pose_model, tmp_path):
    bodies.make_walk(0.2).save(tmp_path / "walk.mp4")
    with av.open(tmp_path / "walk.mp4") as source, av.open(tmp_path / "walk.webm", "w") as target:
        target.metadata.update(source.metadata)
        stream = target.add_stream("libvpx", 20, width=480, height=480)
        for frame in source.decode(video=0):
            target.mux(stream.encode(av.VideoFrame.from_image(frame.to_image())))
        target.mux(stream.encode())
    original, converted = (track_video(tmp_path / name) for name in ("walk.mp4", "walk.webm"))
    np.testing.assert_array_equal(converted.points, original.points)


def test_avi_with_b_frames_keeps_every_frame(tmp_path):
    with av.open(path := tmp_path / "b-frames.avi", "w") as container:
        stream = container.add_stream("h264", FPS, {"bf": "2", "b_strategy": "0"}, width=64, height=48)
        for index in range(20):
            container.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", (64, 48), (index,) * 3))))
        container.mux(stream.encode())
    starts = [frame.start for frame in iterate_video_frames(path, FPS, 64) if frame.image]
    np.testing.assert_allclose(starts, np.arange(20) / FPS, atol=1e-6)


def render_person(colour, left_arm):
    style = RenderStyle(azimuth=0, elevation=5, left=colour, right=colour, trunk=colour, tile_contrast=0)
    return Renderer(bodies.make_standing_motion(0.1, left_arm=left_arm), 320, style).render_frame(0)


def compose_scene(people, width=640):
    """Return an image with each of `people`, a mapping from the left pixel column to an image."""
    scene = Image.new("RGB", (width, 320), (235, 237, 241))
    for left, image in people.items():
        scene.paste(image.crop((70, 0, 250, image.height)), (left, 320 - image.height))
    return scene


@pytest.fixture(scope="module")
def people():
    return render_person((200, 70, 50), -70), render_person((60, 90, 200), 60)


def get_hip_columns(track, width=640):
    return convert_to_pixels(track.points[:, HIP_KEYPOINTS].mean(1), (width, 320))[:, 0]


def test_selected_person_is_followed_through_an_absence(with_pose_model, people, tmp_path, capfd):
    red, blue = people
    scenes = [compose_scene({20: red, 420: blue})] * 4 + [compose_scene({20: red})] * 14
    encode_video(iter(scenes + [compose_scene({220: blue, 440: red})] * 6), FPS, path := tmp_path / "two.mp4")
    with pytest.warns(MogicWarning, match=r"not found in 1\.\d s"):
        track = track_video(path, person=2)
    assert not ((track.times > 0.35) & (track.times < 1.75)).any() and track.times[-1] > 2.2
    np.testing.assert_allclose(get_hip_columns(track), np.where(track.times < 1, 510, 310), atol=15)
    assert capfd.readouterr().err == ""


def test_default_person_is_reported_and_missing_person_is_an_error(with_pose_model, people, tmp_path):
    encode_video(iter([compose_scene({20: people[0], 420: people[1]})]), FPS, path := tmp_path / "two.mp4")
    with pytest.warns(MogicWarning, match="shows 2 people"):
        track_video(path)
    with pytest.raises(MogicError, match="person 3 was requested, but at most 2"):
        track_video(path, person=3)


def test_cut_starts_a_new_shot(with_pose_model, people, tmp_path):
    darker = compose_scene({420: people[0]}).point(lambda value: 0.7 * value)
    encode_video(iter([compose_scene({20: people[0]})] * 5 + [darker] * 5), FPS, path := tmp_path / "cut.mp4")
    ratios = []
    track = track_video(path, progress=ratios.append)
    assert track.cut_times == pytest.approx((0.5,)) and len(track.times) == 10
    assert ratios == sorted(ratios) and ratios[-1] == pytest.approx(1)


def test_footage_without_a_person_is_an_error(with_pose_model, people, tmp_path):
    encode_video(iter([compose_scene({})] * 2), FPS, path := tmp_path / "empty.mp4")
    with pytest.raises(MogicError, match=r"no person was found in .*empty\.mp4"):
        track_video(path)
    with pytest.warns(MogicWarning, match="skipped 1 image.*number 1"):
        assert track_images([compose_scene({}), people[0]]).times.tolist() == [1.5]


def test_documented_examples_run(with_pose_model, people, keypoint_run, cli, tmp_path, monkeypatch):
    shutil.copytree(keypoint_run, tmp_path / "bundled/base")
    monkeypatch.setattr(storage, "BUNDLED_DIRECTORY", tmp_path / "bundled")
    bodies.make_walk(1.2).save("phone-videos/walk.mp4")
    bodies.make_walk(0.3).save("me.mp4")
    encode_video(iter([compose_scene({20: people[0], 420: people[1]})] * 3), FPS, tmp_path / "party.mp4")
    people[0].save("crouch.jpg")
    people[1].save("reach.jpg")
    run_examples(cli, read_examples(CURRENT_PAGES["video.md"]))
    assert all((tmp_path / name).exists() for name in ("me.glb", "side-by-side.mp4", "party-compared.mp4", "mine"))


def test_exchanged_legs_are_corrected_and_correct_ones_are_kept():
    track = project_motion(bodies.make_walk(3), np.random.default_rng(0))
    points = track.points.copy()
    points[np.ix_(range(20, 24), LEG_KEYPOINTS)] = points[20:24][:, [10, 9, 12, 11]]
    assert np.abs(points - track.points).max() > 0.01
    np.testing.assert_array_equal(correct_side_swaps(replace(track, points=points)).points, track.points)


@pytest.mark.parametrize("seed", range(4))
def test_observations_are_in_metres_at_the_depth_of_the_hips(seed):
    motion = bodies.make_walk(3)
    track = project_motion(motion, np.random.default_rng(seed))
    observations = sample_observations(track, track.times, motion.fps)
    expected_height = np.ptp(compute_keypoints(motion.joints)[..., 1], axis=1).mean()
    assert np.ptp(observations.offsets[..., 1], axis=1).mean() == pytest.approx(expected_height, rel=0.1)


def test_hip_velocity_is_dropped_when_the_camera_pans():
    motion = bodies.make_standing_motion(3)
    track = project_motion(motion, np.random.default_rng(0))
    panned = replace(track, points=track.points + track.times[:, None, None] * [0.3, 0])
    assert np.abs(sample_observations(track, track.times, motion.fps).hip_velocities).max() < 0.01
    assert np.isnan(sample_observations(panned, track.times, motion.fps).hip_velocities).all()


@pytest.mark.parametrize("changes", [{"times": [1, 0]}, {"seconds": 0.5}, {"confidences": np.zeros((2, 13))}])
def test_invalid_track_is_refused(changes):
    values = {"times": [0, 1], "points": np.zeros((2, 13, 2)), "confidences": np.ones((2, 13)), "seconds": 2}
    with pytest.raises(MogicError, match="must"):
        PoseTrack(**values | changes)

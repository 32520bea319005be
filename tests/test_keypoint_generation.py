"""Motion from video with a model that follows keypoints. The previews store theirs, so no pose model is needed."""

from dataclasses import replace

import av
import numpy as np
import pytest

import bodies
from mogic import MogicError, Motion, data
from mogic.animation.humanoid import HEAD, PELVIS, WRISTS
from mogic.errors import MogicWarning
from mogic.evaluation.projection import project_motion
from mogic.io.preview_keypoints import write_preview_frame
from mogic.rendering import Renderer
from mogic.representations.keypoints import LEG_KEYPOINTS
from mogic.tracking import track_video

WALK = "a person walks forward"


@pytest.fixture(autouse=True)
def without_pose_model(monkeypatch, tmp_path):
    monkeypatch.setenv("MOGIC_POSE_MODEL", str(tmp_path / "absent.task"))


def make_arm_raise(seconds, start, end):
    """A standing motion whose left arm is raised from `start` to `end` seconds."""
    times = np.arange(round(20 * seconds)) / 20
    angles = np.interp(times, [start - 0.4, start, end, end + 0.4], [-80, 70, 70, -80])
    return Motion(np.array([bodies.make_standing_motion(0.1, left_arm=angle).joints[0] for angle in angles]))


def find_raised_frames(motion, side=0):
    return motion.joints[:, WRISTS[side], 1] > motion.joints[:, HEAD, 1]


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    make_arm_raise(3, 1.2, 1.8).save(path := tmp_path_factory.mktemp("videos") / "raise.mp4")
    return path


def test_motion_follows_the_video_in_time(keypoint_model, video):
    assert "video" in keypoint_model.config.tasks
    ratios = []
    motion = keypoint_model.generate(video=video, seed=0, progress=ratios.append)
    is_raised = find_raised_frames(motion)
    assert motion.seconds == 3 and ratios[-1] == 1
    assert is_raised[25:35].all() and not is_raised[:15].any() and not is_raised[45:].any()
    assert not find_raised_frames(motion, side=1).any()
    np.testing.assert_array_equal(keypoint_model.generate(video=track_video(video), seed=0).joints, motion.joints)


def test_seconds_stretches_the_video(keypoint_model, video):
    is_raised = find_raised_frames(keypoint_model.generate(WALK, video=video, seconds=6, seed=0))
    assert len(is_raised) == 120 and is_raised[50:70].all() and not is_raised[:30].any()


def test_long_video_with_a_cut_and_an_absence_is_followed(keypoint_model):
    source = make_arm_raise(24, 20, 22)
    first, second = (project_motion(source, np.random.default_rng(seed)) for seed in (2, 3))
    is_visible = (first.times < 5) | (first.times > 9)
    points = np.where((first.times < 15.1)[:, None, None], first.points, second.points)
    values = {"times": first.times, "points": points, "confidences": first.confidences}
    track = replace(first, cut_times=(15.1,), **{name: value[is_visible] for name, value in values.items()})
    motion = keypoint_model.generate(video=track, seed=0)
    is_raised = find_raised_frames(motion)
    assert len(motion) == 480 and is_raised[405:435].all() and not is_raised[200:380].any()
    assert np.linalg.norm(np.diff(motion.joints[280:325], axis=0), axis=-1).max() < 0.1


@pytest.mark.parametrize("frame_count", [1, 2, 5])
def test_very_short_video_keeps_its_duration(keypoint_model, frame_count):
    track = project_motion(bodies.make_walk(1).select_frames(0, frame_count), np.random.default_rng(0))
    assert len(keypoint_model.generate(video=track, seed=0)) == frame_count


@pytest.mark.parametrize("seed", range(3))
def test_walk_keeps_its_direction_and_distance(keypoint_model, seed):
    source = bodies.make_walk(3)
    motion = keypoint_model.generate(video=project_motion(source, np.random.default_rng(seed), True), seed=0)
    travel, expected = (one.joints[-1, PELVIS] - one.joints[0, PELVIS] for one in (motion, source))
    assert np.linalg.norm(travel - expected) < 0.35 * np.linalg.norm(expected)


def test_upper_body_is_followed_without_the_legs(keypoint_model, video):
    track = track_video(video)
    confidences = track.confidences * ~np.isin(np.arange(13), LEG_KEYPOINTS)
    assert find_raised_frames(keypoint_model.generate(video=replace(track, confidences=confidences), seed=0))[
        25:35
    ].all()


def test_loose_video_gives_more_varied_samples(keypoint_model, video):
    def measure_variation(is_loose):
        first, second = keypoint_model.generate([None] * 2, video=video, seed=0, loose_video=is_loose)
        assert first.seconds == 3
        return np.abs(first.joints - second.joints)[:, WRISTS, 1].mean()

    assert measure_variation(True) > 2 * measure_variation(False)


def test_photos_are_key_poses(keypoint_model, tmp_path):
    paths = [tmp_path / f"{index}.png" for index in range(2)]
    for path, angle in zip(paths, (-80, 70), strict=True):
        write_preview_frame(Renderer(bodies.make_standing_motion(0.1, left_arm=angle)), 0, path)
    is_raised = find_raised_frames(keypoint_model.generate(images=paths, seconds=4, seed=0))
    assert is_raised[60] and not is_raised[20]
    assert keypoint_model.generate(video=tmp_path, seed=0).seconds == 2
    edited = keypoint_model.inbetween(bodies.make_standing_motion(6), "suffix", images=paths[1], seed=0)
    assert find_raised_frames(edited)[89]


def test_inbetween_follows_the_video_and_keeps_other_frames(keypoint_model, video):
    source = bodies.make_standing_motion(3, fps=30)
    edited = keypoint_model.inbetween(source, [(0.5, 2.5)], video=video, seed=0)
    assert find_raised_frames(edited)[38:52].all()
    np.testing.assert_array_equal(edited.joints[np.r_[:15, 75:90]], source.joints[np.r_[:15, 75:90]])
    assert len(keypoint_model.transition(source, source, 1, video=video, seed=0)) == 210


def test_video_combines_with_constraints_and_loops(keypoint_model, video):
    motion = keypoint_model.generate(video=video, speed=1, loop=True, seed=0)
    assert np.linalg.norm(motion.cycle) == pytest.approx(3, abs=0.1) and find_raised_frames(motion)[30]
    assert np.linalg.norm(motion.joints[-1, PELVIS, ::2]) > 2.5


def test_intention_is_predicted_from_the_recovered_motion(keypoint_model, video):
    recovered = keypoint_model.generate(video=video, seed=0)
    assert keypoint_model.intent(video=video) == keypoint_model.intent(recovered)
    with pytest.warns(MogicWarning, match="predicted from the motion"):
        assert keypoint_model.predict_intention(recovered, video=video, seconds=1).motion.seconds == 4


def test_unsupported_options_are_refused(model, keypoint_model, video):
    with pytest.raises(MogicError, match="embeds whole frames"):
        model.generate(video=video, video_person=1)
    with pytest.raises(MogicError, match="require video or images"):
        keypoint_model.generate(WALK, video_person=1)
    with pytest.raises(MogicError, match="whole number from 1"):
        keypoint_model.generate(video=video, video_person=0)


def test_command_writes_a_comparison(cli, keypoint_run, video, tmp_path):
    arguments = ["generate", "--video", video, "--model", keypoint_run, "-o", "a.npz", "--compare"]
    assert "must be an .mp4" in cli(*arguments, "side.gif").err
    assert "named twice" in cli(*arguments, video, "--force").err
    result = cli(*arguments, "side.mp4")
    assert result.out.split() == ["a.npz", "side.mp4"], result.err
    with av.open(tmp_path / "side.mp4") as container:
        assert [(frame.width, frame.height) for frame in container.decode(video=0)] == [(960, 480)] * 45


def test_videos_become_takes(keypoint_run, run, video, tmp_path):
    (directory := tmp_path / "takes").mkdir()
    for name in ("raise.mp4", "unnamed.mp4"):
        (directory / name).write_bytes(video.read_bytes())
    (directory / "captions.csv").write_text("file,caption\nraise.mp4,a person raises the left arm")
    dataset = data.build(directory, tmp_path / "videos", video_model=keypoint_run)
    (clip,) = dataset.clips()
    assert len(dataset.index.takes) == 2 and dataset.has_video(clip)
    assert find_raised_frames(dataset.motion(clip))[25:35].all()

    bodies.make_walk(2).save(directory / "walk.npz")
    dataset = data.build(directory, tmp_path / "mixed", video_model=keypoint_run, frames=False)
    assert [take.name for take in dataset.index.takes] == ["raise.mp4", "walk.npz"]
    with pytest.raises(MogicError, match="require a model that follows keypoints"):
        data.build(directory, tmp_path / "refused", video_model=run)

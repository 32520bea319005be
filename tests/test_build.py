"""Standardization, file discovery, images, and ownership of the output directory."""

import errno
import io
import json
import os
import signal
import subprocess
import sys
import time
import unicodedata

import av
import numpy as np
import psutil
import pytest
from fixtures import copy_format1
from PIL import Image

import bodies
import glb
from mogic import MogicError, Motion
from mogic.animation.glitches import detect_glitches
from mogic.animation.humanoid import T_POSE_BONES, compute_bone_lengths
from mogic.data import Dataset, build, stats

pytestmark = pytest.mark.filterwarnings("ignore::mogic.data.build.SkippedItemsWarning")


def test_takes_get_one_skeleton_floor_and_rate(tmp_path):
    Motion(1.2 * bodies.make_walk(3, fps=120, facing=70).joints + [5, 0.4, 0], 120).save(tmp_path / "in/tall.npz")
    dataset = build(tmp_path / "in", tmp_path / "set", fps=30, frames=False)
    joints = dataset.motion(dataset.index.takes[0]).joints
    np.testing.assert_allclose(compute_bone_lengths(joints)[7], np.linalg.norm(T_POSE_BONES, axis=1), atol=1e-3)
    np.testing.assert_allclose(joints, bodies.make_walk(3, fps=30).joints, atol=0.03)


def test_long_takes_become_clips_of_at_most_ten_seconds(tmp_path):
    for name in "ab":
        bodies.make_walk(25).save(tmp_path / f"in/{name}.npz")
    lines = [
        {"File": "a", "start": 2, "end": 14, "caption": ["walks", "strolls"]},
        {"file": "a.npz", "end": 2, "text": "sets off"},
    ]
    (tmp_path / "in/captions.jsonl").write_text("\n".join(map(json.dumps, lines)))
    dataset = build(tmp_path / "in", tmp_path / "set", fps=30, frames=False)
    spans = [(*np.round(dataset.times(clip)), clip.captions) for clip in dataset.clips(None, "All")]
    both = ("walks", "strolls")
    assert spans[:5] == [(0, 2, ("sets off",)), (2, 8, both), (8, 14, both), (14, 19, ()), (19, 25, ())]
    assert spans[5:] == [(0, 8, ()), (8, 17, ()), (17, 25, ())]


def test_glitches_and_nan_are_cut_out_and_listed(tmp_path):
    joints = bodies.make_walk(10).joints.copy()
    joints[60:62, 20, 0] += 2
    joints[140:150] = np.nan
    joints[195] = np.nan
    np.savez(tmp_path / "a.npz", joints=joints, fps=20)
    (tmp_path / "captions.csv").write_text("file,start,end,caption\na,0,3.2,first\na,1,6,across\na,4,7,second\n")
    dataset = build(tmp_path, tmp_path / "set", frames=False)
    assert [(take.offset, take.end - take.start) for take in dataset.index.takes] == [(0, 60), (62, 78), (150, 45)]
    assert [(dataset.times(clip), *clip.captions) for clip in dataset.clips()] == [
        ((0, 3), "first"),
        ((4, 7), "second"),
    ]
    listed = "\n".join(dataset.index.left_out)
    for reason in (
        "3.00 s to 3.10 s: a glitch",
        "7.00 s to 7.50 s: joints are NaN",
        "10.00 s: too short",
        "line 3: a glitch",
    ):
        assert reason in listed
    assert np.abs(dataset.features).max() < 2


def test_hash_splits_are_per_take_and_stable(tmp_path):
    def build_splits():
        return {take.name: take.split for take in build(tmp_path / "in", tmp_path / "set", frames=False).index.takes}

    for index in range(60):
        for suffix in (".npz", ".npy"):
            bodies.make_walk(0.6).save(tmp_path / f"in/{index}{suffix}")
    before = build_splits()
    assert all(before[f"{index}.npz"] == before[f"{index}.npy"] for index in range(60))
    assert set(before.values()) == {"train", "val", "test"} and list(before.values()).count("train") > 80
    bodies.make_walk(1).save(tmp_path / "in/00.npz")
    assert build_splits().items() > before.items()


def measure_brightness(dataset, clip):
    return [round(np.asarray(Image.open(io.BytesIO(frame))).mean() / 20) for frame in dataset.frames(clip)]


def test_frames_come_from_a_video_or_images_or_else_are_rendered(tmp_path):
    directory = tmp_path / "in"
    for name in ("filmed", "shot", "bare", "other", "broken"):
        bodies.make_walk(4).save(directory / f"{name}.npz")
    with av.open(directory / "filmed.MP4", "w", "mp4") as video:
        stream = video.add_stream("h264", 25)
        stream.codec_context.width, stream.codec_context.height = 64, 32
        for index in range(100):
            video.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", (64, 32), (index // 25 * 40,) * 3))))
        video.mux(stream.encode())
    (directory / "shot").mkdir()
    for index in range(12):
        Image.new("RGB", (900, 300), (20 * index,) * 3).save(directory / f"shot/frame{index}.png")
    (directory / "broken.mp4").write_text("not a video")
    (directory / "captions.csv").write_text("file,start,end,caption\nfilmed,0.5,3.5,walks\n")
    dataset = build(directory, tmp_path / "set")
    clips = {dataset.index.takes[clip.take].name: clip for clip in dataset.clips(None, "All")}
    assert measure_brightness(dataset, clips["filmed.npz"]) == [2, 4, 6]
    assert measure_brightness(dataset, clips["shot.npz"]) == [0, 3, 6, 9]
    assert {take.name for take in dataset.index.takes if take.rendered} == {"bare.npz", "other.npz", "broken.npz"}
    assert dataset.frames(clips["bare.npz"])[0] != dataset.frames(clips["other.npz"])[0], (
        "each take has its own render style"
    )
    assert "broken.mp4" in dataset.index.left_out[0]
    subsets = stats(dataset)["subsets"]
    assert [(subsets[name]["clips"], subsets[name]["frames"]) for name in ("All", "ML", "MLV")] == [
        (5, 19),
        (1, 3),
        (1, 3),
    ]
    assert stats(build(directory, tmp_path / "set", frames=False))["subsets"]["MLV"]["clips"] == 0


def test_build_resumes_and_converts_only_changed_files(tmp_path):
    def list_archives():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "set").glob("*/*.zip")}

    def interrupt(items, _):
        for index, item in enumerate(items):
            if index == 2:
                raise KeyboardInterrupt
            yield item

    for index in range(5):
        bodies.make_walk(1 + index).save(tmp_path / f"in/{index}.npz")
    with pytest.raises(KeyboardInterrupt):
        build(tmp_path / "in", tmp_path / "set", track=interrupt)
    partial_archives = list_archives()
    complete = build(tmp_path / "in", tmp_path / "set")
    assert partial_archives and (finished := list_archives()).items() > partial_archives.items()
    assert complete.index == build(tmp_path / "in", tmp_path / "parallel", workers=2).index

    bodies.make_standing_motion(2).save(tmp_path / "in/3.npz", overwrite=True)
    with pytest.raises(KeyboardInterrupt):
        build(tmp_path / "in", tmp_path / "set", track=interrupt)
    assert Dataset(tmp_path / "set").index == complete.index, "the earlier build is valid until the new one is"
    assert build(tmp_path / "in", tmp_path / "set").index.digest != complete.index.digest
    assert (len(list_archives()), len(list_archives().items() - finished.items())) == (10, 2)
    assert len(list((tmp_path / "set").glob("features-*"))) == 1


def test_recipe_sources_appear_in_statistics_and_plot(cli, tmp_path):
    for index in range(6):
        bodies.make_walk(3, turn=index).save(f"recipe/a/{index}.npz")
        bodies.make_standing_motion(6, left_arm=index).save(f"recipe/b/{index}.npz")
    recipe = (
        'fps = 30\n[[source]]\nname = "walks"\npath = "a"\n[[source]]\nname = "$waits"\npath = "b"\nsplit = "val"\n'
    )
    (tmp_path / "recipe/r.toml").write_text(recipe)
    assert cli("data", "build", "recipe/r.toml", "-o", "set", "--no-frames").code == 0
    statistics = json.loads(cli("data", "stats", "set", "--json", "--plot", "map.png").out)
    assert (statistics["sources"]["$waits"]["All"]["hours"], statistics["splits"]["val"]["clips"]) == (0.0099, 6)
    assert Image.open("map.png").width > 500
    (tmp_path / "recipe/r.toml").write_text(recipe + "fsp = 3\n")
    with pytest.raises(MogicError, match=r"source\.1\.fsp"):
        build("recipe/r.toml", "set")


def test_workers_resolve_paths_from_current_directory(tmp_path, monkeypatch):
    for seconds in (1, 2):
        bodies.make_walk(seconds).save(tmp_path / f"{seconds}/takes/a.npz")
        monkeypatch.chdir(tmp_path / str(seconds))
        assert len(build("takes", "data", frames=False, workers=2).features) == 20 * seconds


def test_fast_swing_is_kept_and_isolated_step_is_a_glitch():
    joints = bodies.make_standing_motion(1).joints.copy()
    joints[10:, 20, 2] += 1
    assert detect_glitches(joints, 20).tolist() == [10]
    joints[9:, 20, 2] += 0.4
    assert detect_glitches(joints, 20).tolist() == []


def test_each_glb_animation_is_a_take(tmp_path):
    bodies.make_walk(1).save(path := tmp_path / "in/hero.glb")
    content, binary = glb.load_glb(path)
    content["animations"] = [content["animations"][0] | {"name": name} for name in ("Walk", "Stroll")]
    glb.save_glb(path, content, binary)
    (tmp_path / "in/captions.csv").write_text("file,animation,caption\nhero,Stroll,strolls\nhero,,moves\n")
    dataset = build(tmp_path / "in", tmp_path / "set", frame_size=32)
    assert [(take.name, take.has_rotations) for take in dataset.index.takes] == [
        ("hero.glb@Walk", True),
        ("hero.glb@Stroll", True),
    ]
    (clip,) = dataset.clips(None, "MLV")
    assert (dataset.get_clip_name(clip), clip.captions, len(dataset.frames(clip))) == ("hero_Stroll", ("strolls",), 1)
    np.testing.assert_allclose(dataset.motion(clip).joints, bodies.make_walk(1).joints, atol=0.03)
    (reason,) = dataset.index.left_out
    assert "line 3: hero.glb has several animations" in reason


def test_short_uncut_take_is_kept(tmp_path):
    bodies.make_walk(0.25).save(tmp_path / "in/dodge.npz")
    assert len(build(tmp_path / "in", tmp_path / "set", frames=False).features) == 5


@pytest.mark.parametrize("content", ['{"target": "web"}', '{"origin": "elsewhere"}', "[]"])
def test_foreign_build_json_is_not_a_manifest(tmp_path, content):
    bodies.make_walk(1).save(tmp_path / "in/a.npz")
    (tmp_path / "set/frames").mkdir(parents=True)
    (tmp_path / "set/frames/mine.zip").write_text("mine")
    (tmp_path / "set/build.json").write_text(content)
    with pytest.raises(MogicError, match="something other than a data set"):
        build(tmp_path / "in", tmp_path / "set", overwrite=True)
    assert (tmp_path / "set/build.json").read_text() == content
    assert (tmp_path / "set/frames/mine.zip").exists()


def test_rebuild_deletes_only_recorded_files(tmp_path):
    output = copy_format1(tmp_path / "format1") / "dataset"
    user_files = {output / name for name in ("frames/mine.zip", f"cache/{'0' * 24}.zip", "features-mine.f32")}
    (output / "cache").mkdir(exist_ok=True)
    for path in user_files:
        path.write_text("mine")
    for seconds in (1, 2):
        bodies.make_walk(seconds).save(tmp_path / "in/a.npz", overwrite=True)
        build(tmp_path / "in", output, overwrite=True, frame_size=32)
        files = {*output.glob("*/*.zip"), *output.glob("features-*")}
        assert user_files < files
        assert len(files - user_files) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="needs symbolic links and arbitrary bytes in file names")
def test_links_unicode_names_and_unsupported_files(tmp_path):
    directory = tmp_path / "in"
    bodies.make_walk(1).save(tmp_path / "outside/a.npz")
    bodies.make_walk(2).save(directory / unicodedata.normalize("NFD", "café.npz"))
    bodies.make_walk(3).save(directory / os.fsdecode(b"\xe9t\xe9.npz"))
    (directory / os.fsdecode(b"cass\xe9.npz")).write_text("invalid")
    (directory / "linked").symlink_to(tmp_path / "outside")
    (directory / "cycle").symlink_to(directory)
    for name in ("markers.c3d", "photo.heic", "log.csv"):
        (directory / name).write_text("x")
    (directory / "captions.csv").write_text("file,caption\ncafé.npz,walks\n", encoding="utf-8")
    dataset = build(directory, tmp_path / "set", frames=False)
    assert {take.name for take in dataset.index.takes} == {"café.npz", "linked/a.npz", r"\xe9t\xe9.npz"}
    assert dataset.clips()[0].captions == ("walks",)
    for name in ("markers.c3d", "photo.heic", "log.csv", "cycle", r"cass\xe9.npz"):
        assert name in "\n".join(dataset.index.left_out)


def test_full_disk_error_names_the_path_and_keeps_the_dataset(tmp_path, monkeypatch):
    def raise_disk_full(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    bodies.make_walk(1).save(tmp_path / "in/a.npz")
    index = build(tmp_path / "in", tmp_path / "set", frames=False).index
    bodies.make_walk(2).save(tmp_path / "in/b.npz")

    def fill_disk(items, _total):
        monkeypatch.setattr(os, "fsync", raise_disk_full)
        return items

    with pytest.raises(MogicError, match="No space left") as error:
        build(tmp_path / "in", tmp_path / "set", frames=False, track=fill_disk)
    assert str(tmp_path / "set") in str(error.value)
    assert Dataset(tmp_path / "set").index == index


def wait_until(predicate, timeout=120):
    deadline = time.monotonic() + timeout
    while not predicate():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize("stop_method", ["interrupt", "kill"])
def test_stopped_build_leaves_no_workers(tmp_path, stop_method):
    bodies.make_walk(30).save(tmp_path / "in/take.npz")
    for index in range(100):
        (tmp_path / f"in/{index}.npz").hardlink_to(tmp_path / "in/take.npz")
    script = "import signal; signal.signal(2, signal.default_int_handler); from mogic.cli import main; main()"
    command = [sys.executable, "-c", script, "data", "build", "in", "-o", "set", "--workers", "2"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            wait_until(lambda: any(tmp_path.glob("set/cache/*.zip")))
            workers = psutil.Process(process.pid).children(recursive=True)
            assert len(workers) >= 2
            if stop_method == "interrupt":
                os.killpg(process.pid, signal.SIGINT)
                assert "Traceback" not in process.communicate(timeout=60)[1]
                assert process.returncode == 130
        finally:
            process.kill()
    wait_until(lambda: not any(map(is_running, workers)), timeout=30)

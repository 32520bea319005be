"""Caption tables, splits and the data set format."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import bodies
from mogic import MogicError, Motion
from mogic.animation import STANDARD_SKELETON
from mogic.data import Dataset, TakeInput, build, stats, write_dataset
from mogic.data.augmentation.sides import correct_caption_side
from mogic.errors import MogicWarning
from mogic.representations.positions import motion_to_features

pytestmark = pytest.mark.filterwarnings("ignore::mogic.data.build.SkippedItemsWarning")
CANONICAL_TABLE = """file,start,end,caption,split
m/a.npz,0.5,2.5,"walks, slowly",train
m/a.npz,0.5,2.5,strolls,train
m/b.npz,,,waits,test
"""


@pytest.fixture
def directory(tmp_path):
    bodies.make_walk(4, fps=60).save(tmp_path / "in/m/a.npz")
    bodies.make_standing_motion(1).save(tmp_path / "in/m/b.npz")
    return tmp_path / "in"


def build_with_table(directory, table, **options):
    (directory / "captions.csv").write_bytes(table.encode())
    return build(directory, directory.parent / "set", frames=False, **options)


def test_clips_index_their_frames(directory):
    dataset = build_with_table(directory, CANONICAL_TABLE)
    (walk,) = dataset.clips("train")
    (wait,) = dataset.clips("test")
    assert (walk.captions, wait.captions) == (("walks, slowly", "strolls"), ("waits",))
    assert isinstance(dataset.features, np.memmap)
    expected = bodies.make_walk(4).joints[10:50] - [0, 0, 0.5]
    np.testing.assert_allclose(dataset.motion(walk).joints, expected, atol=1e-3)
    assert len(dataset.motion(wait)) == 20


@pytest.mark.parametrize(
    "table",
    [
        "\ufeffMy takes;;;;\r\n\r\nFile;Start (s);End (s);Caption;Split\r\nm\\a.npz;0,5;2,5;walks, slowly;Train\r\n"
        ";;;;\r\nM\\A.NPZ;0,5;2,5;strolls;\r\nm\\b.npz;;;waits;TEST\r\n",
        "text\tfilename\tsplit\tend\tstart\t# note\rwalks,  slowly\ta\ttrain\t2.5\t.5\tok\rstrolls\ta\t\t2.5\t.5\r"
        "waits\t./in/m/b.npz\ttest\t0\t0\r",
    ],
)
def test_spreadsheet_dialects_give_the_same_index(directory, table):
    assert build_with_table(directory, CANONICAL_TABLE).index == build_with_table(directory, table).index


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("m/a.npz,2,1,walks,train", "line 5: the end"),
        ("m/a.npz,soon,1,walks,train", "line 5: the start is 'soon'"),
        ("m/a.npz,0,1,walks,holdout", "line 5: the split"),
        ("m/a.npz,0,1,walks, then stops,train", "line 5: the row has 6 cells"),
        ('m/a.npz,0,1,"walks,train\nm/a.npz,0,1,runs,train', "line 5: a quotation mark"),
        ("m/a.npz,0,1,walks,test", "one split"),
    ],
)
def test_invalid_row_raises_with_line_number(directory, row, cause):
    with pytest.raises(MogicError, match=cause):
        build_with_table(directory, CANONICAL_TABLE + row)
    assert [path.name for path in directory.parent.iterdir()] == ["in"]


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.csv", "file,start_frame,caption\na,3,walks"), ("a.jsonl", '{"file": "a", "start_frame": 3, "caption": "x"}')],
)
def test_frame_number_column_is_refused(directory, name, text):
    (table := directory / name).write_text(text)
    with pytest.raises(MogicError, match="'start frame' may hold times"):
        build(directory, directory.parent / "set", table)


def test_skipped_items_are_listed(directory, cli):
    np.savez(directory / "nan.npz", joints=np.full((30, 22, 3), np.nan), fps=20)
    bodies.make_random_motion(0, 1).save(directory / "pose.npz")
    (directory / "captions.csv").write_text(
        CANONICAL_TABLE + "gone.npz,,,runs,train\nm/a.npz,3,9,runs,train\nnan.npz,,,x,test\n"
    )
    result = cli("data", "build", directory, "-o", "set")
    assert result.code == 0
    for cause in (
        "4 left out",
        "nan.npz: the joints are NaN",
        "pose.npz, 0.00 s to 0.05 s: too short",
        "line 5: there is no",
        "line 6:",
    ):
        assert cause in result.err
    assert json.loads(cli("data", "stats", "set", "--json").out)["clips"] == 2
    assert np.isfinite(Dataset("set").features).all()


def test_embedded_text_becomes_the_caption(tmp_path):
    Motion(bodies.make_walk(2).joints, text="walks").save(tmp_path / "in/a.npz")
    (clip,) = build(tmp_path / "in", tmp_path / "set", fps=30).clips("train")
    assert (clip.captions, clip.end) == (("walks",), 59)


def test_overwrite_replaces_only_a_dataset(directory):
    dataset = build_with_table(directory, CANONICAL_TABLE)
    with pytest.raises(MogicError, match="--force"):
        build(directory / "m", dataset.directory)
    with pytest.raises(MogicError, match="something other"):
        build(directory, directory, overwrite=True)
    with pytest.raises(MogicError):
        build_with_table(directory, "no header")
    assert Dataset(dataset.directory).index == dataset.index


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("features-*", lambda content: content[:-4], "truncated"),
        ("rotations-*", lambda content: content[:-2], "truncated"),
        ("dataset.json", lambda content: content[:50], "JSON"),
        ("dataset.json", lambda content: content.replace(b'"format_version":2', b'"format_version":9'), "upgrade"),
    ],
)
def test_damaged_dataset_raises(directory, name, damage, cause):
    copy = build_with_table(directory, CANONICAL_TABLE).directory
    (path,) = copy.glob(name)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(MogicError, match=cause):
        Dataset(copy)


def test_humanml3d_layout(tmp_path):
    stored = np.pad(motion_to_features(bodies.make_walk(5, turn=20), "humanml3d"), [(0, 0), (0, 196)])
    for kind in ("new_joint_vecs", "texts"):
        (tmp_path / kind).mkdir()
    for name in ("000001", "M000001", "000002", "000003"):
        np.save(tmp_path / f"new_joint_vecs/{name}.npy", stored * (np.nan if name == "000003" else 1))
        (tmp_path / f"texts/{name}.txt").write_text(
            "walks.#walk/VERB#0.0#0.0\ngoes #1#go/VERB#nan#nan\nturns#turn/VERB#1.0#2.58\n"
        )
    (tmp_path / "train.txt").write_text("000001\nM000001\n")
    (tmp_path / "test.txt").write_text("000002\n000003\n")
    dataset = build(tmp_path, tmp_path / "set")
    assert (dataset.index.convention, dataset.index.has_mirrors) == ("humanml3d", True)
    whole, timed = dataset.clips("test")
    assert (whole.captions, timed.captions) == (("walks.", "goes #1"), ("turns",))
    assert whole.tagged == ("walk/VERB", "go/VERB")
    np.testing.assert_array_equal(dataset.features[timed.start : timed.end], stored[20:51, :67])
    (reason,) = dataset.index.left_out
    assert "000003" in reason and "NaN" in reason


@pytest.mark.parametrize(
    ("motion", "written", "expected"),
    [
        (bodies.make_walk(3, turn=30), "a man turns to the right", "a man turns to the left"),
        (bodies.make_walk(3, turn=30), "a man turns left", "a man turns left"),
        (bodies.make_walk(6, turn=60), "walks in a clockwise circle", "walks in a counterclockwise circle"),
        (bodies.make_walk(3), "a man veers right", "a man veers right"),
        (bodies.make_standing_motion(2, left_arm=80), "raises the right hand", "raises the left hand"),
        (bodies.make_standing_motion(2, left_arm=80), "right hand down, left hand up", "right hand down, left hand up"),
    ],
)
def test_caption_side_is_corrected_only_if_unambiguous(motion, written, expected):
    assert correct_caption_side(written, motion) == expected


def test_duplicate_of_held_out_take_is_excluded_from_train(tmp_path):
    for name, speed in (("a", 1), ("twin", 1), ("b", 1.2), ("b_again", 1.2)):
        bodies.make_walk(2, speed).save(tmp_path / f"in/{name}.npz")
    (tmp_path / "in/captions.csv").write_text("file,caption,split\na,walks,test\ntwin,walks,train\nb,walks,train")
    data = build(tmp_path / "in", tmp_path / "set", frames=False)
    assert [take.name for take in data.takes("train")] == ["b.npz", "b_again.npz"]
    assert [len(data.clips(split)) for split in ("train", "test")] == [1, 1]
    assert data.index.left_out == ["twin.npz is kept out of train: it is a copy of a.npz in test"]


def test_real_game_clips_keep_frames_floor_and_rotations(shared, tmp_path):
    names = ["quaternius/sword_attack_rm", "quaternius/hit_head", "mesh2motion/run_anime", "secondlife/backflip"]
    names += ["kaykit/melee_1h_attack_stab", "cmu/01_02"]
    dataset = build(shared / "mocap", tmp_path / "set", frames=False, files=[f"{name}.npz" for name in names])
    assert len(dataset.index.takes) == len(names)
    for take in dataset.index.takes:
        motion = dataset.motion(take)
        with np.load(shared / "mocap" / take.name) as arrays:
            np.testing.assert_allclose(motion.joints[:, 0, 1], arrays["trans"][:, 1], atol=1e-4)
            expected = Rotation.from_rotvec(arrays["poses"][:, 3:].astype(float).reshape(-1, 3)).as_matrix()
        np.testing.assert_allclose(dataset.load_rotations(take)[:, 1:].reshape(-1, 3, 3), expected, atol=2e-4)


def test_real_humanml3d_clip_keeps_captions(shared, tmp_path):
    assert stats(build(shared / "samples/humanml3d", tmp_path / "set", frames=False))["captions"] == 3


@pytest.mark.parametrize(
    ("header", "times"),
    [
        ("start,stop,caption,set", "1,3"),
        ("startTime,endTime,caption,Subset", "1,3"),
        ("from,to,text,split", "0:01,0:03.0"),
        ("start,Duration (s),caption,split", "1 s,2 s"),
    ],
)
def test_column_aliases_are_read(directory, header, times):
    dataset = build_with_table(directory, f"file,{header}\na,{times},walks,test\n")
    (clip,) = dataset.clips("test")
    assert (dataset.times(clip), dataset.index.left_out) == ((1, 3), [])


def test_numbered_caption_columns_are_read_and_unused_columns_reported(directory):
    with pytest.warns(MogicWarning, match="unused columns: 'actor'$"):
        dataset = build_with_table(directory, "file,caption,caption 2,actor,# frames\na,walks,strolls,Ann,80\n")
    assert dataset.clips()[0].captions == ("walks", "strolls")


@pytest.mark.parametrize(
    ("header", "cells", "cause"),
    [
        ("onset,offset", "1,3", "'onset' may hold times"),
        ("start,end_ms", "1,3000", "'end ms' may hold times"),
        ("von,bis", "1,3", "'von' and 'bis' may hold times"),
        ("usage", "Test", "'usage' may hold splits"),
        ("fold", "2", "'fold' may hold splits"),
        ("start,end,duration", "1,3,1", "duration .* differs"),
        ("stop,to", "1,3", "two 'end' columns"),
    ],
)
def test_ambiguous_column_stops_the_build(directory, header, cells, cause):
    with pytest.raises(MogicError, match=cause):
        build_with_table(directory, f"file,caption,{header}\na,walks,{cells}\n")


@pytest.mark.parametrize("split", ["train", "test"])
def test_one_stated_split_does_not_move_other_takes(tmp_path, split):
    for index in range(20):
        bodies.make_walk(0.5, speed=1 + index / 100).save(tmp_path / f"in/{index}.npz")
    table = "file,caption,split\n" + "".join(f"{index},walks,\n" for index in range(20))
    before = {take.name: take.split for take in build_with_table(tmp_path / "in", table).index.takes}
    after = {take.name: take.split for take in build_with_table(tmp_path / "in", f"{table}0,goes,{split}").index.takes}
    assert "test" in before.values()
    assert after == before | {"0.npz": split}


def build_recipe(root, sources, **settings):
    tables = ("".join(f"{key} = {json.dumps(value)}\n" for key, value in source.items()) for source in sources)
    (root / "recipe.toml").write_text("".join(f"[[source]]\n{table}" for table in tables))
    return build(root / "recipe.toml", root / "set", frames=False, **settings)


def test_sources_share_tables_and_model_captions_stay_in_train(tmp_path):
    bodies.make_walk(1).save(tmp_path / "a/take.npz")
    bodies.make_standing_motion(1).save(tmp_path / "b/take.npz")
    (tmp_path / "human.csv").write_text("file,caption,split\na/take,walks,train\nb/take,waits,test\n")
    (tmp_path / "model.csv").write_text("file,caption\na/take,strolls\nb/take,idles\n")
    sources = [
        {"name": name, "path": name, "captions": ["human.csv"], "model_captions": ["model.csv"]} for name in "ab"
    ]
    dataset = build_recipe(tmp_path, sources)
    captions = [(clip.captions, clip.model_labelled) for clip in dataset.clips()]
    assert captions == [(("walks", "strolls"), 1), (("waits",), 0)]
    assert dataset.index.left_out == ["b/take.npz: model-labelled captions are not used in test"]
    (tmp_path / "model.csv").write_text("file,caption\ntake,strolls\n")
    with pytest.raises(MogicError, match="line 2: 'take' could be"):
        build_recipe(tmp_path, sources)


def test_amass_take_is_in_one_split_across_sources(tmp_path):
    held_out = bodies.make_walk(6, turn=20)
    held_out.save(tmp_path / "AMASS/KIT/3/turn_poses.npz")
    Motion(held_out.joints[33:80]).save(tmp_path / "excerpts/cut.npz")
    bodies.make_standing_motion(2).save(tmp_path / "excerpts/other.npz")
    (tmp_path / "h3d/new_joint_vecs").mkdir(parents=True)
    for index in (1, 2):
        features = motion_to_features(bodies.make_walk(2, speed=index / 3), "humanml3d")
        np.save(tmp_path / f"h3d/new_joint_vecs/00000{index}.npy", np.pad(features, [(0, 0), (0, 196)]))
    (tmp_path / "index.csv").write_text(
        "source_path,start_frame,end_frame,new_name\n"
        "./pose_data/KIT/3/turn_poses.npy,0,40,000001.npy\n./pose_data/KIT/4/turn_poses.npy,0,40,000002.npy\n"
    )
    sources = [
        {"name": "BABEL", "path": "AMASS", "split": "test"},
        {"name": "HumanML3D", "path": "h3d"},
        {"name": "HUMANISE", "path": "excerpts", "excerpts_of": ["BABEL"]},
    ]
    dataset = build_recipe(tmp_path, sources)
    assert [take.name for take in dataset.takes("train")] == ["HumanML3D/000002", "HUMANISE/other.npz"]
    assert [take.name for take in dataset.takes("test")] == ["BABEL/KIT/3/turn_poses.npz"]


@pytest.mark.parametrize("seed", range(3))
def test_written_rotations_decode_from_any_frame_range(tmp_path, seed):
    rng = np.random.default_rng(seed)
    angles = np.cumsum(rng.normal(0, 0.08, (40 * 22, 3)).reshape(40, 22, 3), axis=0)
    angles[:, 0, 1] += np.linspace(1, 3, 40)
    quaternions = Rotation.from_rotvec(angles.reshape(-1, 3)).as_quat().reshape(40, 22, 4)
    pelvis = np.cumsum(rng.normal(0, 0.02, (40, 3)), axis=0) + np.array([3, 2, 1])
    motion = Motion.from_local_rotations(STANDARD_SKELETON, quaternions, {0: pelvis}, 20)
    takes = [TakeInput("a", "described", motion, ["twists"], computed=True)]
    dataset = write_dataset(tmp_path / "set", takes, fps=20, origin="test")
    (clip,) = dataset.clips("train")
    assert clip.computed
    decoded = dataset.motion(replace(clip, start=15))
    assert decoded.skeleton is STANDARD_SKELETON
    np.testing.assert_allclose(decoded.joints[..., 1], motion.joints[15:, :, 1], atol=1e-5)
    np.testing.assert_allclose(Motion.from_rig(decoded.rig, 20).joints, decoded.joints, atol=3e-4)
    yaw = decoded.compute_global_rotations() @ motion.compute_global_rotations()[15:].mT
    np.testing.assert_allclose(yaw, np.broadcast_to(yaw[0, 0], yaw.shape), atol=5e-4)
    with pytest.raises(MogicError, match="take 'a': another take has the same name"):
        write_dataset(tmp_path / "set", takes * 2, fps=20, origin="test")
    assert Dataset(tmp_path / "set").index == dataset.index

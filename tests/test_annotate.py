import base64
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from fixtures import copy_format1
from PIL import Image

import bodies
from mogic import MogicError
from mogic.data import Dataset, annotate, build, read_labels, review, stats
from mogic.errors import MogicWarning

KEY = "sk-made-up-for-this-test"
pytestmark = pytest.mark.filterwarnings("ignore::mogic.data.build.SkippedItemsWarning")


def make_reply(content, finish_reason="stop", **message):
    return 200, {"choices": [{"message": {"content": content, **message}, "finish_reason": finish_reason}]}


@pytest.fixture
def server(monkeypatch):
    """A chat endpoint on loopback. It replies with each status, text or body in `script`, then "walks"."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("mogic.data.captioners._BACKOFF_SECONDS", (0, 0))

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            endpoint.requests.append((self.path, self.headers["Authorization"], body))
            step = endpoint.script.pop(0) if endpoint.script else "walks"
            if isinstance(step, int):
                step = (step, {"error": self.headers["Authorization"]})
            status, reply = step if isinstance(step, tuple) else make_reply(step)
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After", "0.01")
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as endpoint:
        endpoint.script = []
        endpoint.requests = []
        endpoint.url = f"http://127.0.0.1:{endpoint.server_port}/v1"
        threading.Thread(target=endpoint.serve_forever, args=[0.01]).start()
        yield endpoint
        endpoint.shutdown()


@pytest.fixture
def dataset_directory(tmp_path):
    """Three takes without captions, and one with."""
    for index in range(4):
        bodies.make_walk(2 + index, turn=10 * index).save(tmp_path / f"in/{index}.npz")
    (tmp_path / "in/3.txt").write_text("strolls")
    return build(tmp_path / "in", tmp_path / "set", frame_size=64).directory


def run_annotate(dataset_directory, server, **options):
    return annotate(dataset_directory, "some-vlm", endpoint=server.url, workers=1, **options)


def test_captions_come_from_frames_and_the_key_is_not_stored(dataset_directory, server, monkeypatch):
    monkeypatch.setenv("MOGIC_API_KEY", KEY)
    server.script = [429, 503, "=hops\non the spot"]
    assert run_annotate(dataset_directory, server, instruction="What happens?").labelled == 3
    path, authorization, body = server.requests[0]
    assert (path, authorization, body["model"]) == ("/v1/chat/completions", f"Bearer {KEY}", "some-vlm")
    *images, text = body["messages"][0]["content"]
    assert (len(images), text["text"]) == (2, "What happens?")
    assert Image.open(io.BytesIO(base64.b64decode(images[0]["image_url"]["url"].partition(",")[2]))).size == (64, 64)
    assert [clip.captions for clip in Dataset(dataset_directory).clips()] == [
        ("=hops on the spot",),
        ("walks",),
        ("walks",),
        ("strolls",),
    ]
    assert stats(Dataset(dataset_directory))["model_labelled"] == 3
    assert ", =hops" in (dataset_directory / "labels.csv").read_text(), "a spreadsheet must not see a formula"
    assert not any(KEY.encode() in file.read_bytes() for file in dataset_directory.rglob("*") if file.is_file())


def test_empty_and_rejected_replies_are_reported_and_retried(cli, dataset_directory, server):
    server.script = ["", None, 400]
    result = cli("data", "annotate", dataset_directory, "--model", "m", "--endpoint", server.url, "--workers", 1)
    assert (result.code, len(read_labels(dataset_directory))) == (1, 1)
    assert "0: the reply was empty" in result.err and "answered 400" in result.err
    assert run_annotate(dataset_directory, server).labelled == 2


@pytest.mark.parametrize("status", [401, 307])
def test_failure_saves_labels_and_rerun_uses_cached_replies(dataset_directory, server, monkeypatch, status):
    monkeypatch.setenv("MOGIC_API_KEY", KEY)
    server.script = ["runs", status, status]
    with pytest.raises(MogicError, match=f"answered {status}") as error:
        run_annotate(dataset_directory, server)
    assert KEY not in str(error.value) and {path for path, _, _ in server.requests} == {"/v1/chat/completions"}
    assert [label.caption for label in read_labels(dataset_directory)] == ["runs"]
    server.script = []
    run_annotate(dataset_directory, server)
    (dataset_directory / "labels.csv").unlink()
    server.requests.clear()
    assert (run_annotate(dataset_directory, server).labelled, server.requests) == (3, [])


def test_review_persists_across_rebuilds(cli, dataset_directory, server):
    run_annotate(dataset_directory, server)
    assert len(cli("data", "review", dataset_directory).out.splitlines()) == 3
    assert "no label 9" in cli("data", "review", dataset_directory, "--accept", 1, "--reject", 9).err
    assert cli("data", "review", dataset_directory, "--reject", 2, "--correct", 3, "turns left").code == 0
    labels = dataset_directory / "labels.csv"  # As a spreadsheet saves it, after the user accepts the first there.
    labels.write_text(labels.read_text().replace(",", ";").replace(".0;", ",0;").replace("pending", "Accepted"))
    rebuilt = build(dataset_directory.parent / "in", dataset_directory, fps=30, frame_size=48)
    assert [clip.captions[0] for clip in rebuilt.clips()] == ["walks", "turns left", "strolls"]
    assert len(rebuilt.clips(None, "All")) == 4
    assert (run_annotate(dataset_directory, server).labelled, cli("data", "review", dataset_directory).out) == (0, "")


def test_missing_frames_or_invalid_endpoint_raises(dataset_directory, server):
    with pytest.raises(MogicError, match="MOGIC_API_KEY"):
        annotate(dataset_directory, "m", endpoint="http://me:secret@127.0.0.1/v1")
    build(dataset_directory.parent / "in", dataset_directory, frames=False)
    with pytest.raises(MogicError, match="no frames"):
        run_annotate(dataset_directory, server)


def test_local_model_captions_a_clip(dataset_directory):
    name = "HuggingFaceTB/SmolVLM-256M-Instruct"
    assert (
        annotate(
            dataset_directory, name, limit=1, device="cpu", instruction="What is shown? Answer in one sentence."
        ).labelled
        == 1
    )
    (label,) = read_labels(dataset_directory)
    assert (label.model, label.status) == (name, "pending")
    assert len(label.caption.split()) > 1 and "What is shown" not in label.caption


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (make_reply("a person walks and", "length"), "'length'"),
        (make_reply("a person", "content_filter"), "'content_filter'"),
        (make_reply(None, refusal="No."), "declined: No."),
        (make_reply("I'm sorry, I can't help with that."), "declined"),
    ],
)
def test_incomplete_or_refused_reply_is_not_stored(dataset_directory, server, reply, cause):
    server.script = [reply]
    (failure,) = run_annotate(dataset_directory, server, limit=1).failed
    assert cause in failure
    run_annotate(dataset_directory, server)
    assert [label.caption for label in read_labels(dataset_directory)] == ["walks"] * 3


def test_content_parts_are_joined_and_reasoning_is_removed(dataset_directory, server):
    server.script = [[{"type": "text", "text": "hops"}], "<think>two frames</think>\n runs"]
    run_annotate(dataset_directory, server)
    assert [label.caption for label in read_labels(dataset_directory)] == ["hops", "runs", "walks"]


def test_transient_errors_are_retried(dataset_directory, server):
    server.script = [429, 429, 429, 529, (200, {"error": {"code": 502, "message": "upstream failed"}}), "hops"]
    assert run_annotate(dataset_directory, server, limit=1).labelled == 1


def test_request_adapts_to_server_limits(dataset_directory, server, monkeypatch):
    monkeypatch.delenv("MOGIC_API_KEY", raising=False)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.script = [(400, {"error": "unknown field max_completion_tokens"}), (400, {"error": "At most 1 image(s)"})]
    with pytest.warns(MogicWarning, match="limits the images"):
        assert run_annotate(dataset_directory, server).labelled == 3
    first, *_, last = (body for _, _, body in server.requests)
    assert ("max_tokens" in first, "max_completion_tokens" in first) == (False, True)
    assert ("max_tokens" in last, "max_completion_tokens" in last) == (True, False)
    assert len(last["messages"][0]["content"]) == 2
    assert {authorization for _, authorization, _ in server.requests} == {None}


def test_proxy_variable_is_used(dataset_directory, server, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", server.url.removesuffix("/v1"))
    run_annotate(dataset_directory, server, limit=1)
    assert server.requests[0][0] == f"{server.url}/chat/completions", "a request to a proxy has an absolute URL"


def test_rejected_clips_do_not_block_later_runs(tmp_path, server):
    bodies.make_walk(12, turn=10).save(tmp_path / "in/a.npz")
    directory = build(tmp_path / "in", tmp_path / "set", max_seconds=1, frame_size=32).directory
    server.script = [400] * 12
    with pytest.raises(MogicError, match="first 10 clips all failed"):
        run_annotate(directory, server, limit=10)
    server.script = ["hops", "runs", *[400] * 10]
    result = run_annotate(directory, server)
    assert (result.labelled, len(result.failed)) == (2, 10)
    assert [label.start for label in read_labels(directory)] == [10, 11]


def test_review_keeps_user_columns_and_restores_labels(dataset_directory):
    path = dataset_directory / "labels.csv"
    path.write_text("file,My Note,start,end,caption,status,model,split\n0.npz,check feet,0,2,walks,pending,m,val\n")
    (original,) = read_labels(dataset_directory)
    review(dataset_directory, correct={1: "hops"})
    assert path.read_text(encoding="utf-8-sig").splitlines() == [
        "file,start,end,caption,status,model,content_id,My Note,split",
        "0.npz,0,2.0,hops,corrected,m,,check feet,val",
    ]
    review(dataset_directory, restore={1: original})
    assert read_labels(dataset_directory) == [original]


@pytest.mark.parametrize("has_content_ids", [True, False])
def test_labels_follow_content(dataset_directory, server, tmp_path, has_content_ids):
    if has_content_ids:
        run_annotate(dataset_directory, server, limit=1)
    else:
        (dataset_directory / "labels.csv").write_text("file,start,end,caption,status\n0.npz,0,2,walks,pending\n")
    bodies.make_standing_motion(2).save(tmp_path / "other/0.npz")
    (tmp_path / "r.toml").write_text("".join(f'[[source]]\nname = "{n}"\npath = "{n}"\n' for n in ("in", "other")))
    renamed = build(tmp_path / "r.toml", dataset_directory, overwrite=True, frames=False)
    assert [renamed.index.takes[clip.take].name for clip in renamed.clips() if clip.model_labelled] == ["in/0.npz"]
    unrelated = build(tmp_path / "other", dataset_directory, overwrite=True, frames=False)
    assert unrelated.clips() == []
    assert "labelled motion is not in the data set" in unrelated.index.left_out[0]


def test_format1_labels_attach_only_to_the_same_motion(tmp_path):
    directory = copy_format1(tmp_path / "format1") / "dataset"
    old_dataset = Dataset(directory)
    old_dataset.motion(old_dataset.find_clip(read_labels(directory)[0])).save(tmp_path / "in/unlabelled_0.npz")
    bodies.make_standing_motion(2, left_arm=80).save(tmp_path / "in/unlabelled_3.npz")
    del old_dataset
    dataset = build(tmp_path / "in", directory, overwrite=True, frames=False)
    assert [clip.captions for clip in dataset.clips()] == [("a person walks very slowly",)]


def test_pending_label_is_not_a_test_reference(dataset_directory, server, tmp_path):
    build(tmp_path / "in", dataset_directory, frame_size=64, split="test")
    run_annotate(dataset_directory, server)
    assert [clip.captions for clip in Dataset(dataset_directory).clips("test")] == [("strolls",)]
    review(dataset_directory, accept=[1])
    assert [clip.captions for clip in Dataset(dataset_directory).clips("test")] == [("walks",), ("strolls",)]

"""The studio's HTTP API, through a real server on a loopback port."""

import http.client
import json
import re
import threading
import time
from io import BytesIO
from pathlib import Path

import httpx2
import numpy as np
import pytest
from fixtures import copy_format1
from PIL import Image

import bodies
import hand_rigs
import rigs
from mogic import MoGIC, MogicError, Motion
from mogic.animation.humanoid import PELVIS
from mogic.io import ReadOptions, load_tracks
from mogic.studio import Studio

WALK = "a person walks forward"
TOKEN = "0123456789abcdef"
WAYPOINT = {"type": "waypoint", "time": 1.5, "position": [0.3, 1]}


class ProjectClient:
    """Requests on one new project. Unless a method returns a response, it asserts success."""

    def __init__(self, client, directory):
        self.client = client
        self.directory = directory
        self.url = f"/api/projects/{client.post('/api/projects', json={}).json()['id']}"

    def request(self, method, path="", **body):
        response = self.client.request(method, self.url + path, json=body or None)
        assert response.is_success, response.text
        return response.json()

    def submit_job(self, action, wait=30, **body):
        return self.request("POST", f"/jobs?wait={wait}", action=action, **body)

    def run_job(self, action, **body):
        job = self.submit_job(action, **body)
        assert job["status"] == "done", job
        return job

    def upload_file(self, name, content, **parameters):
        return self.client.post(f"{self.url}/assets", params={"name": name, **parameters}, content=content)

    def upload_path(self, path, **parameters):
        response = self.upload_file(path.name, path.read_bytes(), **parameters)
        assert response.is_success, response.text
        return response.json()

    def import_motion(self, motion, name="walk.npz"):
        motion.save(path := self.directory / name, overwrite=True)
        return self.run_job("import", asset_id=self.upload_path(path)["id"])["project"]["clips"][-1]

    def download_file(self, action="export", **body):
        result = self.run_job(action, **body)["result"]
        (path := self.directory / f"download-{result['filename']}").write_bytes(self.client.get(result["url"]).content)
        return path

    def download_motion(self):
        self.request("PATCH", settings={"format": ".npz", "fps": None})
        return Motion.load(self.download_file())

    def get_stage_glb(self):
        state = self.request("GET")
        response = self.client.get(next(clip["glb_url"] for clip in state["clips"] if clip["id"] in state["stage"]))
        assert response.is_success, response.text
        return response.content


def create_client(studio):
    return httpx2.Client(base_url=f"http://127.0.0.1:{studio.port}", timeout=60, trust_env=False)


@pytest.fixture(scope="module")
def studio(model, tmp_path_factory):
    server = Studio(model, port=0, projects_directory=tmp_path_factory.mktemp("studio") / "projects")
    yield server
    server.stop()


@pytest.fixture(scope="module")
def client(studio):
    with create_client(studio) as http_client:
        yield http_client


@pytest.fixture
def project(client, tmp_path):
    return ProjectClient(client, tmp_path)


@pytest.fixture(scope="module")
def position_client(tmp_path_factory):
    directory = tmp_path_factory.mktemp("position")
    model = MoGIC.from_pretrained(copy_format1(directory / "format1") / "model", device="cpu")
    server = Studio(model, port=0, projects_directory=directory / "projects")
    with create_client(server) as http_client:
        yield http_client
    server.stop()


@pytest.fixture
def generation_gate(model, monkeypatch):
    """Makes `generate` block until the returned event is set."""
    event = threading.Event()
    generate = model.generate
    monkeypatch.setattr(model, "generate", lambda *args, **kwargs: event.wait(30) and generate(*args, **kwargs))
    yield event
    event.set()


def test_page_and_three_are_served(client):
    page = client.get("/")
    assert page.headers["Content-Type"].startswith("text/html")
    assert "frame-ancestors" in page.headers["Content-Security-Policy"]
    module = client.get("/vendor/three.js")
    assert module.headers["Content-Type"].startswith("text/javascript")
    exports = module.text.rpartition("export{")[2]
    assert all(name in exports for name in ("THREE", "GLTFLoader", "OrbitControls"))


@pytest.mark.parametrize("path", ["/", "/static/index.html", "/vendor/three.js", "/api/info", "/api/projects"])
@pytest.mark.parametrize(
    "headers",
    [{"Origin": "http://example.test"}, {"Origin": "null"}, {"Host": "example.test"}, {"Sec-Fetch-Site": "cross-site"}],
)
def test_other_origins_and_host_names_are_refused(studio, client, path, headers):
    assert client.get(path, headers={"Origin": studio.url}).status_code == 200
    for method in ("GET", "POST"):
        assert client.request(method, path, headers=headers).json()["error"]["code"] == "forbidden"


def test_non_loopback_address_requires_token(model, studio, tmp_path):
    assert (studio.url, studio.token) == (f"http://127.0.0.1:{studio.port}", None)
    server = Studio(model, host="0.0.0.0", port=0, projects_directory=tmp_path)
    with create_client(server) as client:
        assert server.login_url.endswith(f"/?token={server.token}")
        for path in ("/", f"/?token={TOKEN}", "/api/info", "/static/index.html"):
            assert client.get(path, headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 401
        assert client.get("/api/info", headers={"Authorization": f"Bearer {server.token}"}).status_code == 200
        assert client.get(f"/?token={server.token}").headers["Location"] == "/"
        assert client.get("/api/info").status_code == 200
    server.stop()


def test_invalid_server_options_are_refused(model, studio):
    with pytest.raises(MogicError, match="at least 16 characters"):
        Studio(model, port=0, token="short")
    with pytest.raises(MogicError, match="try another --port"):
        Studio(model, port=studio.port)


def test_project_and_history_survive_restart(model, tmp_path):
    server = Studio(model, port=0, projects_directory=tmp_path / "projects")
    with create_client(server) as client:
        project = ProjectClient(client, tmp_path)
        project.run_job("generate", prompt=WALK, seconds=2, seed=7)
        blocks = [{"prompt": WALK, "seconds": 1}]
        project.request("PATCH", blocks=blocks, constraints=[WAYPOINT], settings={"loop": True})
        project.request("PATCH", name="Renamed")
        expected = project.request("POST", "/undo")
        expected_glb = project.get_stage_glb()
        server.stop()
        server = Studio(model, port=server.port, projects_directory=tmp_path / "projects")
        assert project.request("GET") == expected
        assert (expected["name"], expected["clips"][0]["seed"], expected["constraints"]) == ("Untitled", 7, [WAYPOINT])
        assert project.get_stage_glb() == expected_glb
        assert project.request("POST", "/redo")["name"] == "Renamed"
        states = [project.request("POST", "/undo") for _ in range(3)]
        assert [len(state["clips"]) for state in states] == [1, 1, 0]
        assert not states[-1]["can_undo"]
        assert not project.request("PATCH", name="Other")["can_redo"]
    server.stop()


def test_names_stay_inside_projects_directory(studio, client, project):
    name = "../../<b>outside</b>"
    assert project.request("PATCH", name=name)["name"] == name
    assert client.post("/api/projects", json={"name": name}).json()["name"] == name
    asset = project.upload_file("../../../../outside.npy", b"content").json()
    assert client.get(asset["url"]).content == b"content"
    assert list(studio.projects_directory.parent.iterdir()) == [studio.projects_directory]
    assert [path.parent.name for path in studio.projects_directory.rglob("*outside*")] == [asset["id"]]
    assert client.get("/api/projects/%2E%2E").status_code == 404


def test_deletion_is_recoverable(studio, client, project):
    clip = project.import_motion(bodies.make_walk(1))
    assert project.request("DELETE", f"/clips/{clip['id']}")["clips"] == []
    assert project.request("POST", "/undo")["clips"] == [clip]
    assert client.delete(project.url).status_code == 204
    assert client.get(project.url).status_code == 404
    assert len(list((studio.projects_directory / ".trash" / Path(project.url).name).rglob("*.npz"))) == 2


@pytest.mark.parametrize(("content", "cause"), [('{"format_version": 99}', "upgrade mogic"), ("{", "Invalid JSON")])
def test_unreadable_project_is_left_unchanged(studio, client, project, content, cause):
    (path := studio.projects_directory / Path(project.url).name / "project.json").write_text(content)
    assert cause in client.patch(project.url, json={"name": "New"}).json()["error"]["message"]
    assert path.parent.name not in [summary["id"] for summary in client.get("/api/projects").json()]
    assert path.read_text() == content


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"settings": {"fps": 0}}, "fps"),
        ({"settings": {"format": "doc"}}, "format"),
        ({"settings": {"hands": "claw"}}, "claw"),
        ({"blocks": [{"prompt": WALK, "seconds": 0.1}]}, "seconds"),
        ({"constraints": [{"type": "keyframe", "time": 0, "pose": {"file": "walk.npz"}}]}, "cannot name a file"),
        ({"colour": 1}, "colour"),
    ],
)
def test_invalid_change_is_refused_whole(client, project, changes, cause):
    response = client.patch(project.url, json={"name": "New", **changes})
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]
    assert project.request("GET")["revision"] == 0


def test_keep_variation_is_idempotent(model, project):
    clip_ids = project.run_job("generate", prompt=WALK, seconds=1, seed=3, count=4)["result"]["clip_ids"]
    assert "keep one" in project.submit_job("mirror")["error"]["message"]
    first, second = (project.request("POST", f"/clips/{clip_ids[2]}/keep") for _ in range(2))
    assert first == second
    assert [(clip["seed"], clip["variation"]) for clip in first["clips"]] == [(3, 2)]
    expected = model.generate([WALK] * 4, seconds=1, seed=3)[2]
    np.testing.assert_allclose(project.download_motion().joints, expected.joints, atol=1e-5)


def test_stage_equals_download_and_settings_are_non_destructive(project):
    project.import_motion(bodies.make_walk(2))
    original_glb = project.get_stage_glb()
    project.request("PATCH", settings={"loop": True, "root": "in-place"})
    path = project.download_file()
    assert path.read_bytes() == project.get_stage_glb()
    motion = Motion.load(path)
    assert motion.cycle is not None
    assert np.ptp(motion.joints[:, PELVIS, 2]) < 0.5
    project.request("PATCH", settings={"loop": False, "root": "hips"})
    assert project.get_stage_glb() == original_glb
    assert project.download_motion().cycle is None


def test_character_and_hand_pose_reach_the_stage(project, tmp_path):
    hand_rigs.write_character(path := tmp_path / "hero.glb")
    asset = project.upload_path(path, kind="character")
    project.import_motion(bodies.make_walk(1))
    project.request("PATCH", settings={"character": asset["id"]})
    relaxed_glb = project.get_stage_glb()
    project.request("PATCH", settings={"hands": "fist"})
    download_path = project.download_file()
    assert download_path.read_bytes() == project.get_stage_glb() != relaxed_glb
    assert len(Motion.load(download_path, animation="motion").skeleton) > 40


def test_bvh_character_is_shown_as_mannequin(project, tmp_path):
    path = rigs.write_bvh(tmp_path / "rig.bvh", np.tile([0, 0.95, 0], (2, 1)), bodies.make_relaxed_angles(2))
    project.import_motion(bodies.make_walk(1))
    state = project.request("PATCH", settings={"character": project.upload_path(path, kind="character")["id"]})
    assert state["settings"]["format"] == ".bvh"
    assert b"Hips" in project.get_stage_glb()
    assert project.download_file().read_text().startswith("HIERARCHY")


def test_edited_glb_keeps_its_source_file(project, tmp_path):
    bodies.make_walk(2).save(path := tmp_path / "source.glb", fps=24)
    path.write_bytes(path.read_bytes().replace(b'"generator":"', b'"copyright":"'))
    assert b'"copyright":"' in path.read_bytes()
    state = project.run_job("import", asset_id=project.upload_path(path)["id"])["project"]
    assert (state["settings"]["format"], state["settings"]["fps"]) == (".glb", None)
    project.run_job("inbetween", start=0.5, end=1.5)
    download_path = project.download_file()
    assert b'"copyright":"' in download_path.read_bytes()
    source, edited = Motion.load(path), Motion.load(download_path)
    np.testing.assert_allclose(edited.joints[:12], source.joints[:12], atol=1e-4)
    assert np.abs(edited.joints[12:36] - source.joints[12:36]).max() > 0.01


@pytest.mark.parametrize("client_name", ["client", "position_client"])
def test_block_edit_keeps_preceding_frames(request, client_name, tmp_path):
    project = ProjectClient(request.getfixturevalue(client_name), tmp_path)
    blocks = project.request("PATCH", blocks=[{"prompt": WALK, "seconds": 1} for _ in range(3)])["blocks"]
    project.run_job("timeline")
    original = project.download_motion()
    blocks[2] |= {"prompt": "a person walks backward", "seconds": 1.5}
    project.request("PATCH", blocks=blocks)
    job = project.run_job("timeline")
    assert (job["result"]["kept_block_count"], len(job["project"]["clips"])) == (2, 1)
    edited = project.download_motion()
    assert edited.seconds == 3.5
    np.testing.assert_array_equal(edited.joints[:40], original.joints[:40])
    assert np.abs(edited.joints[40:60] - original.joints[40:]).max() > 0.01


def test_resized_block_completes_the_path(project):
    path = {"type": "root_path", "points": [[0, 0], [0, 1.5], [1, 3]]}
    blocks = [{"prompt": WALK, "seconds": 2, "seed": 1} for _ in range(2)]
    blocks = project.request("PATCH", blocks=blocks, constraints=[path])["blocks"]
    project.run_job("timeline")
    blocks[1]["seconds"] = 3
    project.request("PATCH", blocks=blocks)
    assert project.run_job("timeline")["result"]["kept_block_count"] == 1
    np.testing.assert_allclose(project.download_motion().joints[-1, PELVIS, ::2], [1, 3], atol=0.1)


def test_pinned_pose_is_reproduced(project):
    clip = project.run_job("generate", prompt=WALK, seconds=2, seed=0)["project"]["clips"][0]
    expected_pose = project.download_motion().joints[20]
    for _ in range(2):
        state = project.request("POST", f"/clips/{clip['id']}/pin", time=1)
    assert [item["type"] for item in state["constraints"]] == ["keyframe"]
    assert project.request("PATCH", constraints=state["constraints"]) == state
    project.run_job("generate", prompt="a person walks backward", seconds=2, seed=1)
    np.testing.assert_allclose(project.download_motion().joints[20], expected_pose, atol=0.02)


def test_model_without_controls_refuses_constraints(client, position_client, tmp_path):
    assert client.get("/api/info").json()["model"]["controls"]
    assert not position_client.get("/api/info").json()["model"]["controls"]
    response = position_client.patch(ProjectClient(position_client, tmp_path).url, json={"constraints": [WAYPOINT]})
    assert "no control input" in response.json()["error"]["message"]


def test_clip_actions_return_results(project):
    clip = project.run_job("generate", prompt=WALK, seconds=1)["project"]["clips"][0]
    attention = project.request("GET", f"/clips/{clip['id']}/attention")
    assert attention["words"] == WALK.split()
    np.testing.assert_allclose(np.sum(attention["weights"], axis=1), 1, atol=1e-4)
    for action in ("caption", "intention"):
        assert isinstance(project.run_job(action)["result"]["text"], str)
    for action, body in [
        ("mirror", {}),
        ("continue", {}),
        ("transition", {"second_clip_id": clip["id"]}),
        ("loop", {}),
    ]:
        clips = project.run_job(action, **body)["project"]["clips"]
    assert [(clip["seconds"], clip["is_loop"]) for clip in clips[1:]] == [(1, False), (2, False), (4, False), (4, True)]


def test_image_guides_generation(project):
    Image.new("RGB", (32, 32), "red").save(buffer := BytesIO(), "PNG")
    asset = project.upload_file("pose.png", buffer.getvalue()).json()
    assert project.submit_job("generate", seconds=1)["status"] == "failed"
    project.request("PATCH", guide=[asset["id"]])
    assert project.run_job("generate", seconds=1)["project"]["clips"][0]["guide"] == [asset["id"]]


@pytest.mark.parametrize("suffix", [".glb", ".fbx"])
def test_library_exports_named_animations(project, suffix):
    clips = [project.import_motion(bodies.make_walk(seconds)) for seconds in (1, 2, 3)]
    project.request("PATCH", f"/clips/{clips[2]['id']}", name="Long walk")
    tracks = load_tracks(project.download_file("export_library", format=suffix), ReadOptions())
    assert {track.name: round(track.to_motion().seconds) for track in tracks} == {
        "walk": 1,
        "walk-2": 2,
        "long-walk": 3,
    }


def test_import_requests_frame_rate_and_person(project, tmp_path):
    np.savez(joints_path := tmp_path / "joints.npz", joints=bodies.make_walk(1).joints)
    root = np.tile([0, 0.95, 0], (4, 1))
    pair_path = rigs.write_bvh(tmp_path / "pair.bvh", root, bodies.make_relaxed_angles(4), people=2)
    for path, field, choices, value in [(joints_path, "fps", None, 25), (pair_path, "person", [1, 2], 2)]:
        asset_id = project.upload_path(path)["id"]
        error = project.submit_job("import", asset_id=asset_id)["error"]
        assert (error["code"], error["field"], error["choices"]) == ("input_required", field, choices)
        assert "--" not in error["message"]
        project.run_job("import", asset_id=asset_id, **{field: value})
    assert project.request("GET")["clips"][0]["fps"] == 25
    assert project.download_motion().joints[0, PELVIS, 0] == pytest.approx(2, abs=0.05)


def test_import_warning_has_no_flag_or_directory(project, tmp_path):
    np.save(path := tmp_path / "joints.npy", bodies.make_walk(1).joints)
    (message,) = project.run_job("import", asset_id=project.upload_path(path)["id"])["warnings"]
    assert "assumed 20 fps" in message
    assert not re.search(r"--|/", message)


@pytest.mark.parametrize("name", ["broken.png", "broken.mp4", "broken.glb", "broken.vrm", "page.html"])
def test_invalid_upload_is_not_stored(studio, project, name):
    response = project.upload_file(name, b"not a valid file")
    assert response.status_code == 400
    assert name in response.json()["error"]["message"]
    assert str(studio.projects_directory) not in response.text
    assert not list((studio.projects_directory / Path(project.url).name).glob("assets/*"))


def test_oversized_upload_is_refused_before_its_body(studio, project):
    connection = http.client.HTTPConnection("127.0.0.1", studio.port, timeout=30)
    connection.request("POST", f"{project.url}/assets?name=a.bvh", headers={"Content-Length": "200000001"})
    assert json.load(connection.getresponse())["error"]["code"] == "too_large"
    connection.close()


def test_chunked_upload_stops_at_limit(studio, project, monkeypatch):
    monkeypatch.setattr("mogic.studio.security.MAX_UPLOAD_BYTES", 100)
    assert project.upload_file("a.bvh", iter([bytes(60)] * 2)).status_code == 413
    assert not list((studio.projects_directory / Path(project.url).name).glob("assets/*"))


def test_duplicate_requests_share_one_job(client, project, generation_gate):
    jobs = [project.submit_job("generate", wait=0, prompt=WALK, seconds=1) for _ in range(2)]
    assert jobs[0]["id"] == jobs[1]["id"]
    assert [job["id"] for job in project.request("GET")["jobs"]] == [jobs[0]["id"]]
    generation_gate.set()
    assert len(client.get(f"/api/jobs/{jobs[0]['id']}?wait=30").json()["project"]["clips"]) == 1
    job_id = project.run_job("mirror", request_id="a")["id"]
    project.request("PATCH", name="Renamed")
    assert project.run_job("mirror", request_id="a")["id"] == job_id
    assert len(project.run_job("mirror", request_id="b")["project"]["clips"]) == 3


def test_cancelled_job_changes_nothing(client, project, generation_gate):
    previous_threads = set(threading.enumerate())
    job = project.submit_job("generate", wait=0, prompt=WALK, seconds=1)
    (thread,) = (thread for thread in set(threading.enumerate()) - previous_threads if job["id"] in thread.name)
    assert client.delete(f"/api/jobs/{job['id']}").json()["status"] == "cancelled"
    generation_gate.set()
    thread.join(30)
    assert project.request("GET")["revision"] == 0


def test_video_export_reports_progress_and_blocks_nothing(client, project):
    project.import_motion(bodies.make_walk(60))
    project.request("PATCH", settings={"format": ".mp4"})
    job_url = f"/api/jobs/{project.submit_job('export', wait=0)['id']}"
    deadline = time.monotonic() + 60
    while not (job := client.get(job_url, params={"wait": 0.1}).json())["progress"]:
        assert job["status"] == "running" and time.monotonic() < deadline, job
    project.run_job("generate", prompt=WALK, seconds=0.5)
    assert 0 < client.get(job_url).json()["progress"] < 1
    assert client.delete(job_url).json()["status"] == "cancelled"
    assert project.download_file().read_bytes()[4:8] == b"ftyp"


def test_stateless_generation_returns_file(model, client, tmp_path):
    project_count = len(client.get("/api/projects").json())
    response = client.post("/api/generate", json={"prompt": WALK, "seconds": 1, "format": "npz"})
    (path := tmp_path / "walk.npz").write_bytes(response.content)
    expected = model.generate(WALK, seconds=1, seed=int(response.headers["X-Mogic-Seed"]))
    np.testing.assert_allclose(Motion.load(path).joints, expected.joints, atol=1e-5)
    assert len(client.get("/api/projects").json()) == project_count
    assert "prompt is blank" in client.post("/api/generate", json={"prompt": " "}).json()["error"]["message"]


def test_documented_examples_run(studio, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    page = (Path(__file__).parents[1] / "docs/http-api.md").read_text("utf-8")
    code = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    exec(code.replace("http://127.0.0.1:8080", studio.url), {})
    assert Motion.load("walk.glb").cycle is not None
    assert Motion.load("moves.glb").seconds == pytest.approx(2, abs=0.1)

"""The studio page in headless Chromium, which is found on PATH, with the tiny model."""

import base64
import io
import os
import re
import shutil
from functools import partial

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import bodies
import glb
from mogic import Motion
from mogic.studio import Studio

MARKUP = '<img src=x onerror="document.title=1">'
CHROMIUM_FLAGS = ["--enable-unsafe-swiftshader", "--disable-background-networking", "--disable-component-update"]
TIMEOUT_MS = 90_000
expect.set_options(timeout=TIMEOUT_MS)

DROP_FILE_SCRIPT = """([name, content]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([Uint8Array.from(atob(content), (character) => character.charCodeAt(0))], name));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""
FIND_ILLEGIBLE_TEXT_SCRIPT = """() => {
  const parseColor = (color) => color.match(/[\\d.]+/g).map(Number);
  const getLuminance = (color) => [0.2126, 0.7152, 0.0722].reduce((sum, weight, index) => {
    const value = color[index] / 255;
    return sum + weight * (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
  }, 0);
  const getBackground = (element) => {
    const [red, green, blue, alpha = 1] = parseColor(getComputedStyle(element).backgroundColor);
    const backdrop = alpha < 1 ? getBackground(element.parentElement) : [0, 0, 0];
    return [red, green, blue].map((value, index) => alpha * value + (1 - alpha) * backdrop[index]);
  };
  const hasText = (element) => element.matches("input:not([type=checkbox]), select, textarea")
    || [...element.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
  return [...document.body.querySelectorAll("*")].filter((element) => {
    if (!element.checkVisibility() || !hasText(element)) return false;
    const { color, fontSize } = getComputedStyle(element);
    const luminances = [parseColor(color), getBackground(element)].map((rgb) => getLuminance(rgb) + 0.05);
    return Math.max(...luminances) / Math.min(...luminances) < 4.5 || parseFloat(fontSize) < 12;
  }).map((element) => element.outerHTML);
}"""


class RestartableServer:
    def __init__(self, model, directory):
        self._create_studio = partial(Studio, model, projects_directory=directory)
        self.studio = self._create_studio(port=0)
        self.url = self.studio.url

    def restart(self):
        port = self.studio.port
        self.studio.stop()
        self.studio = self._create_studio(port=port)


@pytest.fixture(scope="module")
def server(model, tmp_path_factory):
    server = RestartableServer(model, tmp_path_factory.mktemp("projects"))
    yield server
    server.studio.stop()


@pytest.fixture(scope="module")
def context(server):
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS) as browser,
    ):
        # Reduced motion disables autoplay, and a scale of 0.5 quarters the cost of software WebGL.
        context = browser.new_context(
            base_url=server.url,
            viewport={"width": 1280, "height": 760},
            device_scale_factor=0.5,
            reduced_motion="reduce",
        )
        context.set_default_timeout(TIMEOUT_MS)
        yield context


@pytest.fixture
def page(context, server):
    """A page with a new project. It must raise no script error and request no other site."""
    errors = []
    urls = []
    with context.new_page() as page:
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: urls.append(request.url))
        open_new_project(page)
        yield page
    assert not errors
    assert all(url.startswith((server.url, "blob:", "data:")) for url in urls)


@pytest.fixture
def walk_page(page, tmp_path):
    """A page with a 4 s walk at 1 m/s on the stage."""
    import_motion(page, bodies.make_walk(4), tmp_path / "walk.npz")
    return page


def open_new_project(page):
    project = page.request.post("/api/projects", data={}).json()
    page.goto(f"/?project={project['id']}")
    wait_until_idle(page)


def wait_until_idle(page):
    """Wait until no edit, upload, job or GLB request is pending."""
    page.wait_for_function("() => !document.querySelector('[inert], [aria-busy=true], progress')", polling=20)


def get_project(page):
    wait_until_idle(page)
    return page.request.get(f"/api/projects/{page.url.split('=')[-1]}").json()


def find_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def find_input(page, name):
    return page.get_by_role("textbox", name=name, exact=True).or_(page.get_by_role("spinbutton", name=name, exact=True))


def select_option(page, name, option):
    page.get_by_role("combobox", name=name, exact=True).select_option(option)
    wait_until_idle(page)


def click_button(page, name):
    find_button(page, name).click()
    wait_until_idle(page)


def press_key(page, key):
    page.keyboard.press(key)
    wait_until_idle(page)


def fill_input(page, name, value):
    find_input(page, name).fill(str(value))
    find_input(page, name).blur()
    wait_until_idle(page)


def expect_status(page, text):
    expect(page.get_by_role("status")).to_contain_text(text)


def expect_clip_count(page, count):
    expect(page.locator("#library button")).to_have_count(count)
    wait_until_idle(page)


def generate_clip(page, prompt="a person walks forward"):
    fill_input(page, "Prompt", prompt)
    fill_input(page, "Seconds", 2)
    click_button(page, "Generate")
    expect_status(page, "seed")


def drop_file(page, path):
    page.evaluate(DROP_FILE_SCRIPT, [path.name, base64.b64encode(path.read_bytes()).decode()])


def import_motion(page, motion, path):
    motion.save(path)
    drop_file(page, path)
    wait_until_idle(page)
    expect(find_button(page, "Download")).to_be_enabled()


def download_file(page, path, button="Download"):
    with page.expect_download() as download:
        click_button(page, button)
    download.value.save_as(path)
    return path


def download_joints(page, directory):
    select_option(page, "Format", ".npz")
    fill_input(page, "Frame rate", "")
    return Motion.load(download_file(page, directory / "download.npz")).joints


def get_point(locator, x_ratio=0.5, y_ratio=0.5):
    box = locator.bounding_box()
    return np.array([box["x"] + x_ratio * box["width"], box["y"] + y_ratio * box["height"]])


def get_track_point(page, track_id, seconds):
    extent = float(page.locator("#tracks").evaluate("tracks => tracks.style.getPropertyValue('--extent')"))
    return get_point(page.locator(track_id), seconds / extent)


def drag_pointer(page, start, *points):
    page.mouse.move(*start.tolist())
    page.mouse.down()
    for point in points:
        page.mouse.move(*point.tolist())
    page.mouse.up()
    wait_until_idle(page)


def evaluate_stage(page, expression):
    wait_until_idle(page)
    return page.evaluate(
        f"async () => {{ const {{ stage }} = await import('/static/player.js'); return {expression} }}"
    )


def get_bone_positions(page, seconds):
    """Return the world positions (bones, 3) of the first figure on the stage."""
    positions = "stage.figures[0].bones.map(bone => bone.getWorldPosition(bone.position.clone()).toArray())"
    return np.array(evaluate_stage(page, f"stage.seek({seconds}), {positions}"))


def assert_figures_in_view(page, seconds):
    points = "figure.bones.map(bone => stage.projectPoint(bone.getWorldPosition(bone.position.clone())))"
    rendered = f"stage.seek({seconds}), await new Promise(requestAnimationFrame)"
    projections = evaluate_stage(page, f"{rendered}, stage.figures.flatMap(figure => {points})")
    assert {point["visible"] for point in projections} == {True}


def test_generated_clip_plays_and_equals_download(page, tmp_path):
    with page.expect_response(re.compile(r"/clips/.*glb")) as response:
        generate_clip(page)
    assert download_file(page, tmp_path / "clip.glb").read_bytes() == response.value.body()
    press_key(page, "Space")
    expect(page.get_by_role("slider", name="Playhead")).not_to_have_attribute("aria-valuenow", "0.00")
    click_button(page, "Pause")
    expect(page.locator("#attention")).to_contain_text("walks forward")


def test_undo_redo_and_seed_reproduce_clip(page, tmp_path):
    generate_clip(page)
    press_key(page, "Control+z")
    expect_clip_count(page, 0)
    press_key(page, "Control+Shift+z")
    expect_clip_count(page, 1)
    expected = download_joints(page, tmp_path)
    click_button(page, "Reuse inputs")
    click_button(page, "Generate")
    expect_clip_count(page, 2)
    np.testing.assert_allclose(download_joints(page, tmp_path), expected, atol=1e-5)


def test_project_survives_reload_disconnection_and_restart(page, server):
    generate_clip(page)
    page.context.set_offline(True)
    try:
        page.get_by_role("checkbox", name="Loop").check()
        expect(page.get_by_role("alert")).to_contain_text("Connection lost")
        expect(page.locator("#library button")).to_have_count(1)
    finally:
        page.context.set_offline(False)
    assert get_project(page)["settings"]["loop"]
    server.restart()
    click_button(page, "Add block")
    page.reload()
    expect_clip_count(page, 1)
    expect(find_input(page, "Prompt")).to_have_value("a person walks forward")
    expect(page.locator(".block")).to_have_count(1)
    assert evaluate_stage(page, "stage.figures.length") == 1
    click_button(page, "Undo")
    click_button(page, "Undo")
    expect(page.get_by_role("checkbox", name="Loop")).not_to_be_checked()


def test_settings_are_previewed_and_leave_clip_unchanged(page, tmp_path):
    import_motion(page, bodies.make_walk(3.3), tmp_path / "walk.npz")
    original = get_bone_positions(page, 99)
    select_option(page, "Root motion", "in-place")
    assert np.abs(get_bone_positions(page, 99)[:, 2]).max() < 1 < original[:, 2].mean()
    assert np.abs(get_bone_positions(page, 99) - get_bone_positions(page, 0)).max() > 0.05
    page.get_by_role("checkbox", name="Loop").check()
    np.testing.assert_allclose(get_bone_positions(page, 99), get_bone_positions(page, 0), atol=0.01)
    download_file(page, tmp_path / "loop.glb")
    page.get_by_role("checkbox", name="Loop").uncheck()
    select_option(page, "Root motion", "hips")
    np.testing.assert_allclose(get_bone_positions(page, 99), original, atol=1e-6)


def test_dropped_character_is_shown_with_texture(walk_page, tmp_path):
    bodies.make_standing_motion(1).save(path := tmp_path / "hero.glb")
    content, binary = glb.load_glb(path)
    Image.new("RGB", (2, 2), "red").save(image := io.BytesIO(), "PNG")
    view = glb.add_view(content, binary, np.frombuffer(image.getvalue(), np.uint8))
    content |= {"images": [{"bufferView": view, "mimeType": "image/png"}], "textures": [{"source": 0}]}
    content["materials"][0]["pbrMetallicRoughness"]["baseColorTexture"] = {"index": 0}
    drop_file(walk_page, glb.save_glb(path, content, binary))
    select_option(walk_page, "Open as", "character")
    click_button(walk_page, "OK")
    expect_status(walk_page, "retargeted to hero.glb")
    meshes = "stage.figures[0].object.getObjectsByProperty('isMesh', true)"
    assert evaluate_stage(walk_page, f"{meshes}.some(mesh => mesh.material.map?.image.width === 2)")
    assert evaluate_stage(walk_page, "stage.duration") > 3.5


def test_hand_pose_is_previewed_on_character(shared, walk_page):
    with walk_page.expect_file_chooser() as chooser:
        click_button(walk_page, "Add character")
    chooser.value.set_files(shared / "samples/characters/Quaternius_mannequin_Rigify.glb")
    expect_status(walk_page, "retargeted to")
    before = get_bone_positions(walk_page, 1)
    select_option(walk_page, "Hand pose", "fist")
    assert 0.02 < np.abs(get_bone_positions(walk_page, 1) - before).max() < 0.2


def test_blocks_are_edited_and_earlier_blocks_keep_frames(page, tmp_path):
    for prompt in ("left hand", "a person walks forward", "unused"):
        click_button(page, "Add block")
        fill_input(page, "Block prompt", prompt)
        fill_input(page, "Block seconds", 2)
    blocks = page.locator(".block")
    blocks.last.press("Delete")
    wait_until_idle(page)
    drag_pointer(page, get_point(blocks.last), get_point(blocks.first))
    edge = get_point(blocks.last.locator(".resize"))
    drag_pointer(page, edge, edge - [blocks.last.bounding_box()["width"] / 4, 0])
    actual = [(block["prompt"], block["seconds"]) for block in get_project(page)["blocks"]]
    assert actual == [("a person walks forward", 2), ("left hand", 1.5)]
    click_button(page, "Generate timeline")
    expect(page.locator(".block.pending")).to_have_count(0)
    before = download_joints(page, tmp_path)
    fill_input(page, "Block prompt", "a person walks backward")
    expect(page.locator(".block.pending")).to_have_count(1)
    click_button(page, "Generate timeline")
    after = download_joints(page, tmp_path)
    np.testing.assert_allclose(after[:40], before[:40], atol=1e-4)
    assert np.abs(after[-1] - before[-1]).max() > 0.01


def test_selected_span_is_regenerated(walk_page, tmp_path):
    before = download_joints(walk_page, tmp_path)
    drag_pointer(walk_page, *(get_track_point(walk_page, "#span-track", seconds) for seconds in (2, 3)))
    expect(find_input(walk_page, "Span start")).to_have_value("2")
    expect(find_input(walk_page, "Span end")).to_have_value("3")
    press_key(walk_page, "r")
    expect_clip_count(walk_page, 2)
    after = download_joints(walk_page, tmp_path)
    np.testing.assert_allclose(after[:30], before[:30], atol=1e-4)
    assert np.abs(after[40:60] - before[40:60]).max() > 0.01


def test_dragged_waypoint_directs_generation(page, tmp_path):
    click_button(page, "Add waypoint")
    drag_pointer(page, get_point(page.locator("canvas"), 0.5, 0.7))
    press_key(page, "Escape")
    [original] = get_project(page)["constraints"]
    handle = get_point(page.locator(".handle"))
    drag_pointer(page, handle, handle - [40, 0])
    drag_pointer(page, get_point(page.locator("#keys button")), get_track_point(page, "#keys", 3))
    [waypoint] = get_project(page)["constraints"]
    assert waypoint["time"] == 3
    assert waypoint["position"][0] < original["position"][0] - 0.2
    fill_input(page, "Prompt", "a person walks forward")
    click_button(page, "Generate")
    np.testing.assert_allclose(download_joints(page, tmp_path)[60, 0, ::2], waypoint["position"], atol=0.05)


def test_path_target_and_keyframe_are_added_on_stage(walk_page):
    page = walk_page
    drag_pointer(page, get_track_point(page, "#ruler", 2))
    click_button(page, "Pin pose")
    click_button(page, "Add target")
    keyframe, target = get_project(page)["constraints"]
    joints = bodies.make_walk(4).joints[40]
    assert keyframe["time"] == target["time"] == 2
    np.testing.assert_allclose(keyframe["pose"]["pelvis_position"], joints[0], atol=0.05)
    np.testing.assert_allclose(target["position"], joints[21], atol=0.05)
    handle = get_point(page.locator(".handle"))
    drag_pointer(page, handle, handle - [0, 50])
    click_button(page, "Draw path")
    drag_pointer(page, *(get_point(page.locator("canvas"), x_ratio, 0.8) for x_ratio in (0.3, 0.5, 0.7)))
    _, moved_target, path = get_project(page)["constraints"]
    assert moved_target["position"][1] > target["position"][1] + 0.1
    assert len(path["points"]) == 3
    find_button(page, "Key: Path").press("Delete")
    assert get_project(page)["constraints"] == [keyframe, moved_target]


def test_direction_is_disabled_for_model_without_controls(page):
    info = page.request.get("/api/info").json()
    info["model"]["controls"] = False
    page.route("**/api/info", lambda route: route.fulfill(json=info))
    page.reload()
    expect(page.get_by_text("trained without controls")).to_be_visible()
    expect(find_button(page, "Draw path")).to_be_disabled()


def test_double_clicks_generate_and_keep_once(page):
    fill_input(page, "Prompt", "left hand")
    select_option(page, "Variations", "4")
    find_button(page, "Generate").dblclick()
    expect_clip_count(page, 4)
    expected_id = get_project(page)["stage"][1]
    find_button(page, "Keep 2").dblclick()
    assert [clip["id"] for clip in get_project(page)["clips"]] == [expected_id]
    click_button(page, "Undo")
    expect_clip_count(page, 4)


def test_diverging_figures_stay_in_view_on_desktop_and_phone(page, tmp_path):
    for index in range(4):
        import_motion(page, bodies.make_walk(4, speed=2, facing=index * 90), tmp_path / f"walk_{index}.npz")
    project = get_project(page)
    page.request.patch(f"/api/projects/{project['id']}", data={"stage": [clip["id"] for clip in project["clips"]]})
    page.reload()
    assert evaluate_stage(page, "stage.figures.length") == 4
    assert_figures_in_view(page, 4)
    page.set_viewport_size({"width": 390, "height": 760})
    page.wait_for_function("() => document.querySelector('canvas').width <= 390")
    for seconds in (0, 4):
        assert_figures_in_view(page, seconds)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    for y_ratio in (0.05, 0.5, 0.95):
        point = get_point(page.locator("canvas"), 0.5, y_ratio).tolist()
        assert page.evaluate("point => document.elementFromPoint(...point).tagName", point) == "CANVAS"


def test_import_requests_frame_rate_and_person(page, tmp_path):
    people = [bodies.make_standing_motion(3).joints, bodies.make_walk(3).joints]
    np.savez(path := tmp_path / "people.npz", joints=np.stack(people))
    drop_file(page, path)
    find_input(page.get_by_role("dialog"), "Frame rate").fill("30")
    click_button(page, "OK")
    select_option(page, "Person", "2")
    click_button(page, "OK")
    expect_clip_count(page, 1)
    assert get_project(page)["clips"][0]["fps"] == 30
    assert np.linalg.norm((get_bone_positions(page, 99) - get_bone_positions(page, 0)).mean(0)) > 2


def test_invalid_file_shows_error_and_changes_nothing(walk_page, tmp_path):
    (path := tmp_path / "invalid.bvh").write_text("invalid")
    with walk_page.expect_file_chooser() as chooser:
        click_button(walk_page, "Open motion")
    chooser.value.set_files(path)
    expect(walk_page.locator("#status.error")).to_contain_text("invalid.bvh")
    expect_clip_count(walk_page, 1)


def test_video_and_photos_are_shown_beside_result(page, tmp_path):
    Image.new("RGB", (64, 64), "gray").save(tmp_path / "photo.png")
    drop_file(page, tmp_path / "photo.png")
    expect(page.get_by_role("img", name="photo.png")).to_be_visible()
    bodies.make_walk(1).save(tmp_path / "walk.mp4", fps=10)
    drop_file(page, tmp_path / "walk.mp4")
    expect(page.get_by_text("Guided by walk.mp4")).to_be_visible()
    click_button(page, "Generate")
    expect_clip_count(page, 1)
    click_button(page, "Remove guide")
    evaluate_stage(page, "stage.seek(0.5)")
    expect(page.locator("video")).to_have_js_property("currentTime", 0.5)


def test_long_export_is_cancellable_and_does_not_block_other_tab(page, tmp_path):
    import_motion(page, bodies.make_walk(120), tmp_path / "long.npz")
    select_option(page, "Format", ".mp4")
    find_button(page, "Download").click()
    expect(page.get_by_role("progressbar", name="Exporting")).to_have_attribute("value", re.compile(r"0\.\d+"))
    with page.context.new_page() as other_page:
        open_new_project(other_page)
        generate_clip(other_page)
    page.reload()
    click_button(page, "Cancel")
    expect_status(page, "Cancelled")


def test_clip_actions_and_move_set_export(walk_page, tmp_path):
    page = walk_page
    for action in ("Caption", "Intention"):
        click_button(page, action)
        expect_status(page, f"{action}:")
    for action in ("Mirror", "Continue", "Transition to…", "OK"):
        click_button(page, action)
    expect_clip_count(page, 4)
    click_button(page, "Delete clip")
    page.locator("#library button").last.click()
    fill_input(page, "Clip name", "patrol")
    content, _ = glb.load_glb(download_file(page, tmp_path / "moves.glb", "Export move set"))
    names = [animation["name"] for animation in content["animations"]]
    assert len(names) == 3
    assert "patrol" in names


def test_fbx_download(walk_page, tmp_path):
    select_option(walk_page, "Format", ".fbx")
    assert Motion.load(download_file(walk_page, tmp_path / "walk.fbx")).seconds == pytest.approx(4, abs=0.1)


@pytest.mark.skipif(not os.environ.get("MOGIC_BLENDER") and not shutil.which("blender"), reason="needs Blender")
def test_glb_character_is_downloaded_as_fbx_through_blender(walk_page, tmp_path):
    bodies.make_standing_motion(1).save(character_path := tmp_path / "hero.glb")
    drop_file(walk_page, character_path)
    click_button(walk_page, "OK")
    expect_status(walk_page, "retargeted to hero.glb")
    select_option(walk_page, "Format", ".fbx")
    path = download_file(walk_page, tmp_path / "hero.fbx")
    assert b"Blender" in path.read_bytes()
    assert Motion.load(path).seconds == pytest.approx(4, abs=0.1)


def test_projects_are_isolated_and_markup_stays_text(page):
    generate_clip(page, MARKUP)
    click_button(page, "Add block")
    click_button(page, "Rename project")
    find_input(page, "Project name").fill(MARKUP)
    click_button(page, "OK")
    expect(page).to_have_title(f"{MARKUP} · MoGIC Studio")
    expect(page.locator(".block")).to_contain_text(MARKUP)
    expect(page.locator("img")).to_have_count(0)
    click_button(page, "New project")
    find_input(page, "Project name").fill("Second")
    find_button(page, "OK").click()
    expect(page).to_have_title("Second · MoGIC Studio")
    expect_clip_count(page, 0)
    page.go_back()
    expect_clip_count(page, 1)


def test_controls_have_names_and_text_is_legible(page):
    generate_clip(page)
    for name in ("Add target", "Add block", "Shortcuts"):
        click_button(page, name)
    assert page.evaluate(FIND_ILLEGIBLE_TEXT_SCRIPT) == []
    click_button(page, "Close")
    controls = re.findall(
        r"- (?:button|textbox|spinbutton|combobox|checkbox|slider).*", page.locator("body").aria_snapshot()
    )
    assert len(controls) > 40
    assert [control for control in controls if not re.match(r'- \w+ "', control)] == []

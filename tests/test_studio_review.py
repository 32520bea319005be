"""Data set review, through HTTP and in headless Chromium, which is found on PATH."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from playwright.sync_api import expect, sync_playwright

import bodies
from mogic import Motion
from mogic.data import Dataset, TakeInput, read_labels, write_dataset
from mogic.studio import Studio

MARKUP = "<img src=x onerror=document.title=1> walks"
LABELS_CSV = f"""file,start,end,caption,status,model,Notes
walk1,0,2,{MARKUP},pending,some-model,first
walk2,0,1,a person runs,pending,some-model,second
walk3,0,2,a person hops,pending,some-model,
deleted,0,2,a person sits,accepted,some-model,fourth
"""
CHROMIUM_FLAGS = ["--enable-unsafe-swiftshader", "--disable-background-networking", "--disable-component-update"]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def studio_and_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("review")
    takes = [TakeInput(f"walk{number}", "test", bodies.make_walk(2), ["a person walks"]) for number in (1, 2, 3)]
    dataset = write_dataset(directory / "set", takes, fps=20, origin="test")
    studio = Studio(None, dataset, port=0, projects_directory=directory / "projects")
    yield studio, dataset.directory
    studio.stop()


@pytest.fixture
def dataset_directory(studio_and_directory):
    _, directory = studio_and_directory
    (directory / "labels.csv").write_text(LABELS_CSV)
    return directory


@pytest.fixture
def client(studio_and_directory, dataset_directory):
    studio, _ = studio_and_directory
    with httpx2.Client(base_url=f"{studio.url}/api/review", trust_env=False, timeout=60) as client:
        yield client


@pytest.fixture
def page(studio_and_directory, dataset_directory):
    if not (executable := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    studio, _ = studio_and_directory
    errors = []
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS) as browser,
    ):
        page = browser.new_page(viewport={"width": 800, "height": 600}, reduced_motion="reduce")
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(f"{studio.url}/static/review.html")
        yield page
    assert not errors


def update_label(client, label, status, caption=None):
    caption = label["caption"] if caption is None else caption
    body = {"expected_revision": label["revision"], "status": status, "caption": caption}
    return client.put(f"/labels/{label['number']}", json=body)


def read_statuses(directory):
    return [label.status for label in read_labels(directory)]


def wait_for_heading(page, text):
    expect(page.get_by_role("heading", name=text, exact=True)).to_be_visible()
    expect(page.locator("#review-panel")).to_have_attribute("aria-busy", "false")


def test_inverse_update_restores_label_and_extra_columns(client, dataset_directory):
    original_labels = read_labels(dataset_directory)
    original = client.get("/labels/2").json()
    corrected = update_label(client, original, "corrected", " a person\nstrolls ").json()
    label = read_labels(dataset_directory)[1]
    assert (label.status, label.caption, label.extra_cells) == ("corrected", "a person strolls", (("Notes", "second"),))
    assert corrected["status_counts"] == {"pending": 2, "accepted": 1, "corrected": 1, "rejected": 0}
    update_label(client, corrected, original["status"], original["caption"])
    assert read_labels(dataset_directory) == original_labels


def test_only_one_concurrent_update_succeeds(client):
    label = client.get("/labels/1").json()
    with ThreadPoolExecutor(4) as executor:
        responses = list(executor.map(lambda text: update_label(client, label, "corrected", text), "abcd"))
    assert sorted(response.status_code for response in responses) == [200, 409, 409, 409]
    assert client.get("/labels/1").json() in [response.json() for response in responses]


def test_update_of_reordered_row_is_conflict(client, dataset_directory):
    label = client.get("/labels/1").json()
    (dataset_directory / "labels.csv").write_text(LABELS_CSV.replace("walk1", "walk3"))
    assert update_label(client, label, "rejected").json()["error"]["code"] == "conflict"
    assert read_statuses(dataset_directory)[0] == "pending"


@pytest.mark.parametrize(
    ("number", "status", "caption", "message"),
    [
        (1, "accepted", " ", "is blank"),
        (1, "corrected", "a\0b", "control character"),
        (1, "approved", "text", "status"),
        (0, "rejected", "text", "no label 0"),
        (5, "rejected", "text", "no label 5"),
    ],
)
def test_invalid_update_leaves_file_unchanged(client, dataset_directory, number, status, caption, message):
    response = update_label(client, client.get("/labels/1").json() | {"number": number}, status, caption)
    assert response.status_code == 400
    assert message in response.json()["error"]["message"]
    assert (dataset_directory / "labels.csv").read_text() == LABELS_CSV


def test_next_pending_skips_reviewed_labels_and_wraps(client):
    assert [client.get(f"/labels/{number}").json()["next_pending"] for number in (1, 2, 3, 4)] == [2, 3, 1, 1]


def test_label_motion_covers_labelled_span(client, tmp_path):
    (tmp_path / "label.glb").write_bytes(client.get("/labels/2/motion.glb").content)
    motion = Motion.load(tmp_path / "label.glb")
    assert len(motion) / motion.fps == pytest.approx(1, abs=0.06)
    assert "no longer in the data set" in client.get("/labels/4/motion.glb").json()["error"]["message"]


def test_clip_captions_reflect_decisions(client, dataset_directory):
    source_caption = {"text": "a person walks", "model_labelled": False}
    assert client.get("/clips/1").json()["captions"] == [source_caption, {"text": MARKUP, "model_labelled": True}]
    update_label(client, client.get("/labels/1").json(), "rejected")
    clip = client.get("/clips/1").json()
    assert clip["captions"] == [source_caption]
    assert clip["count"] == len(Dataset(dataset_directory).clips(None, "All"))


def test_page_records_decisions_and_undoes_them_after_reload(page, client, dataset_directory):
    original_labels = read_labels(dataset_directory)
    caption_input = page.get_by_role("textbox", name="Caption")
    wait_for_heading(page, "Label 1 of 4")
    expect(caption_input).to_have_value(MARKUP)

    # The second click of a double click arrives after the page has advanced.
    page.get_by_role("button", name="Reject").click()
    wait_for_heading(page, "Label 2 of 4")
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    wait_for_heading(page, "Label 2 of 4")
    assert read_statuses(dataset_directory) == ["rejected", "pending", "pending", "accepted"]

    caption_input.fill("a person strolls")
    page.reload()
    wait_for_heading(page, "Label 2 of 4")
    page.get_by_role("button", name="Accept").click()
    wait_for_heading(page, "Label 3 of 4")
    label = read_labels(dataset_directory)[1]
    assert (label.status, label.caption) == ("corrected", "a person strolls")

    page.reload()
    wait_for_heading(page, "Label 3 of 4")
    for number in (2, 1):
        page.keyboard.press("Control+z")
        wait_for_heading(page, f"Label {number} of 4")
    assert read_labels(dataset_directory) == original_labels
    page.get_by_role("button", name="Redo").click()
    expect(page.locator("#label-status")).to_have_text("rejected")
    wait_for_heading(page, "Label 1 of 4")

    update_label(client, client.get("/labels/1").json(), "corrected", "from another tab")
    page.keyboard.press("a")
    expect(page.get_by_role("alert")).to_contain_text("changed elsewhere")
    expect(caption_input).to_have_value("from another tab")
    assert read_labels(dataset_directory)[0].caption == "from another tab"

    page.get_by_role("combobox", name="Browse").select_option("clips")
    wait_for_heading(page, "Clip 1 of 4")
    update_label(client, client.get("/labels/3").json(), "corrected", MARKUP)
    page.get_by_role("spinbutton", name="Number").fill("3")
    page.keyboard.press("Enter")
    expect(page.get_by_role("listitem").filter(has_text=MARKUP)).to_be_visible()

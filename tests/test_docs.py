"""The examples of the current and the released documentation run as written, and links resolve."""

import csv
import importlib
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pytest
import typer

import bodies
from mogic import MoGIC
from mogic.cli import app

ROOT = Path(__file__).parents[1]
CURRENT_PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
RELEASED_PAGES = {page.name: page for page in sorted((ROOT / "tests/fixtures/released_examples").glob("*.md"))}
STANDALONE_PAGES = ["README.md", "generating.md", "exporting.md"]
UNRELEASED_PAGES = ["api.md", "constraints.md"]
DATASET_PAGES = ["data.md", "training.md", "evaluation.md"]
"""These run in one directory, in this order."""
FAST_OPTIONS = {
    r"^data annotate .*": r"\g<0> --limit 3 --instruction 'Name the action in one word.'",
    r"^train (?!.*--from).*": r"\g<0> --preset tiny --steps 2 --set autoencoder.steps=2",
    r"^train .*--from.*": r"\g<0> --steps 2 --set generator.batch=4 --set generator.rehearsals=4",
    r"^train-evaluator .*": r"\g<0> --set evaluator.steps=2 --set evaluator.batch=8",
    r"^evaluate .*": r"\g<0> --repeats 1 --skip obedience --skip bertscore",
}
"""Options that are appended to the data set commands, so that they finish in seconds."""


class Example(NamedTuple):
    """A Python block, or a command without the leading `mogic`."""

    language: str
    code: str


def read_examples(*pages):
    """Return the examples of `pages` in order, except those that start a server or another program."""
    examples = []
    for page in pages:
        for language, code in re.findall(r"```(sh|python)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
            if language == "python":
                examples.append(Example(language, code))
                continue
            for line in code.replace("python3 run.py", "mogic").splitlines():
                words = shlex.split(line, comments=True) if line.startswith("mogic ") else []
                if words and words[1] not in ("test", "studio"):
                    examples.append(Example(language, shlex.join(words[1:])))
    return examples


def is_prerequisite(earlier, later):
    """Return whether `later` mentions the stem of an output of `earlier`, or reviews the labels that it writes."""
    if earlier.code.startswith("data annotate"):
        return later.code.startswith("data review")
    output_stems = re.findall(r'(?: -o | --list-prompts |\.save\(")([\w-]+)', earlier.code)
    if "--list-prompts" in earlier.code:
        output_stems.append("their")
    return any(re.search(rf'[ "]{stem}\b', later.code.removeprefix("data")) for stem in output_stems)


def select_changed_examples(released_examples, current_examples):
    """Return the released examples that are not among `current_examples`, with their prerequisites, in order."""
    selected = []
    for example in reversed(released_examples):
        if example not in current_examples or any(is_prerequisite(example, later) for later in selected):
            selected.insert(0, example)
    return selected


def write_dataset_inputs():
    """Write the takes and captions that DATASET_PAGES refer to into the working directory."""
    rows = ["file,caption,split"]
    for index in range(76):
        bodies.make_walk(1, 0.5 + index / 100).save(f"takes/{index}.npz")
        split = "val" if index < 32 else "test" if index < 64 else "train"
        if index < 73:
            rows.append(f"{index}.npz,a person walks {index} steps,{split}")
    Path("captions.csv").write_text("\n".join(rows))
    shutil.copy("captions.csv", "takes")
    replace(bodies.make_standing_motion(2), text="a person waits").save("my-takes/wait.npz")


def write_external_outputs():
    """Write another method's motions and captions for the rows of prompts.csv."""
    with Path("prompts.csv").open(encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            bodies.make_walk(float(row["seconds"])).save(f"their-output/{row['file']}.npz", overwrite=True)
    shutil.copy("prompts.csv", "their-captions.csv")


def run_examples(cli, examples):
    for language, code in examples:
        if language == "python":
            exec(code, {})
            continue
        for pattern, replacement in FAST_OPTIONS.items():
            code = re.sub(pattern, replacement, code)
        result = cli(*shlex.split(code))
        assert result.code == 0, f"{code}\n{result.err}"
        if "--list-prompts" in code:
            write_external_outputs()


@pytest.mark.parametrize("page_name", STANDALONE_PAGES + UNRELEASED_PAGES)
def test_standalone_examples_run(cli, tmp_path, page_name):
    run_examples(cli, read_examples(CURRENT_PAGES[page_name]))
    assert len(list(tmp_path.iterdir())) >= 3


def test_api_reference_names_exist():
    sections = re.findall(r"^## `(.*?)`\n(.*?)(?=^## |\Z)", CURRENT_PAGES["api.md"].read_text("utf-8"), re.M | re.S)
    instances = {"mogic.MoGIC": MoGIC.from_pretrained(device="cpu"), "mogic.Motion": bodies.make_walk(1)}
    instances["mogic.Skeleton"] = instances["mogic.Motion"].skeleton
    assert len(sections) > len(instances)
    for owner_name, body in sections:
        owner = instances[owner_name] if owner_name in instances else importlib.import_module(owner_name)
        names = re.findall(r"`(\w+)", " ".join(re.findall(r"^\| (`.*?) \|", body, re.MULTILINE)))
        assert names and [name for name in names if not hasattr(owner, name)] == [], owner_name


def test_dataset_examples_run(cli):
    write_dataset_inputs()
    run_examples(cli, read_examples(*(CURRENT_PAGES[name] for name in DATASET_PAGES)))
    assert all(Path(name).exists() for name in ("map.png", "bow.gif", "taught", "fast", "judge", "report.png"))


@pytest.mark.parametrize("page_names", [*([name] for name in STANDALONE_PAGES), DATASET_PAGES], ids="+".join)
def test_released_examples_run(cli, page_names):
    examples = select_changed_examples(
        read_examples(*(RELEASED_PAGES[name] for name in page_names)),
        read_examples(*(CURRENT_PAGES[name] for name in page_names)),
    )
    if not examples:
        pytest.skip("the current pages contain every released example verbatim, and the tests above run them")
    if page_names == DATASET_PAGES:
        write_dataset_inputs()
    run_examples(cli, examples)


def test_changed_example_is_selected_with_its_prerequisites():
    released_examples = read_examples(RELEASED_PAGES["generating.md"])
    current_examples = [example for example in released_examples if not example.code.startswith("transition")]
    selected = select_changed_examples(released_examples, current_examples)
    assert [example.code.split()[0] for example in selected] == ["generate", "timeline", "transition"]


def test_documented_commands_and_options_exist():
    """This is the only check of the examples that need a server or licensed data."""
    root_command = typer.main.get_command(app)
    for page in [*CURRENT_PAGES.values(), *RELEASED_PAGES.values()]:
        pattern = r"^(?:\w+=\S+ )?mogic ((?:data )?[a-z-]+)(.*)"
        for name, arguments in re.findall(pattern, page.read_text("utf-8"), re.MULTILINE):
            command = root_command
            for word in name.split():
                command = command.commands[word]
            flags = {flag for parameter in command.params for flag in parameter.opts + parameter.secondary_opts}
            assert set(re.findall(r" (--?[a-z][a-z0-9-]*)", arguments)) <= flags, f"{page}: mogic {name}{arguments}"


@pytest.mark.parametrize("page", CURRENT_PAGES.values(), ids=CURRENT_PAGES)
def test_relative_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], anchor

"""Train the bundled model: python recipes/bundled.py MOCAP WORK [STAGE...]

MOCAP has a directory of takes for each source, and the tables captions.csv, model_captions.csv and titles.csv. The
stages run in the order of `STAGES`, all of them by default, and the same command resumes. The result is WORK/base.
The model card has the hardware and the times.
"""

import csv
import json
import re
import subprocess
import sys
from pathlib import Path

from pretrain_controls import pretrain_controls
from transfer import transfer_generator

from mogic import data, training

SOURCE_WEIGHTS = {
    "cmu": 1,
    "accad": 2.5,
    "rocketbox": 2.8,
    "kaykit": 5,
    "secondlife": 4.5,
    "quaternius": 7,
    "mesh2motion": 7,
}
SYNTHETIC_WEIGHTS = {"described": 0.78, "composed": 0.72, "joined": 0.51, "extended": 1.05, "layered": 0.6}
FINAL_WEIGHTS = {
    **{"cmu": 1, "accad": 3, "rocketbox": 3.2, "kaykit": 6, "secondlife": 8, "quaternius": 12, "mesh2motion": 12},
    **{"described": 0.7, "composed": 0.7, "joined": 0.4, "extended": 1.1, "layered": 0.5},
}
GENERATOR_SETTINGS = {
    "batch": 64,
    "learning_rate": 1e-3,
    "weight_decay": 0.03,
    "reworded": 0.5,
    "mend_sides": True,
    "sentence_targets": True,
    "fewest_words": 4,
}
RELEASED_MODEL = "4f754cd:src/mogic/bundled/base"
PARAPHRASES = Path(__file__).resolve().with_name("paraphrases.csv")
"""Model-labelled rewordings of the captions of rare actions."""
TITLE_NOTES = re.compile(r"\(.*?(\)|$)|\bclean(ed)? ?(grs)?\b|\b(take|subject) ?\w?\b|\b0\d+\b|\.amc")
EMPTY_TITLE = re.compile(
    r"|story|start|stop|forward|unknown|free style|.*calibration.*|range of motion.*|[\d. ]+(lbs)?",
)


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def normalize_title(title: str) -> str:
    """Split words that are run together ("StartWalkRight"), and remove notes that describe no motion."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z\d])|(?<=\d)(?=[A-Za-z])|_", " ", title).lower()
    return " ".join(TITLE_NOTES.sub(" ", spaced).split()).strip(" -,;")


def build_data(mocap: Path, work: Path) -> None:
    """CMU's titles are noisy, so only takes without any other caption get them."""
    tables = [mocap / "captions.csv", mocap / "model_captions.csv"]
    captioned_files = {row["file"] for table in tables for row in read_rows(table)}
    titles = [(row["file"], normalize_title(row["caption"]), row["split"]) for row in read_rows(mocap / "titles.csv")]
    with (work / "titles.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [row for row in titles if row[0] not in captioned_files and not EMPTY_TITLE.fullmatch(row[1])]
        csv.writer(file).writerows([("file", "caption", "split"), *rows])
    lines = ["frames = false"]
    for name in SOURCE_WEIGHTS:
        source = {
            "name": name,
            "path": str(mocap),
            "files": [f"{name}/*.npz"],
            "split": "train",
            "captions": [str(tables[0]), "titles.csv"],
            "model_captions": [str(tables[1]), str(PARAPHRASES)],
        }
        lines += ["[[source]]", *(f"{key} = {json.dumps(value)}" for key, value in source.items())]
    (work / "mocap.toml").write_text("\n".join(lines), encoding="utf-8")
    data.build(work / "mocap.toml", work / "data")


def synthesize_data(_: Path, work: Path) -> None:
    data.synthesize(work / "data", work / "synthetic", clips=8000, seed=0)


def train_autoencoder(_: Path, work: Path) -> None:
    settings = {"autoencoder.steps": 1126, "autoencoder.batch": 48, "generator.steps": 1}
    training.train(work / "data", work / "autoencoder", weights=SOURCE_WEIGHTS, settings=settings, cache=work / "cache")


def transfer_weights(_: Path, work: Path) -> None:
    """Start from the position model of the first release, which is in the repository's history."""
    (work / "released").mkdir(exist_ok=True)
    for name in ("config.json", "model.safetensors"):
        command = ["git", "-C", str(PARAPHRASES.parent), "show", f"{RELEASED_MODEL}/{name}"]
        (work / "released" / name).write_bytes(subprocess.check_output(command))
    transfer_generator(work / "released", work / "autoencoder", data.Dataset(work / "data"), work / "transferred")


def train_stage(
    work: Path, source: str, name: str, preset: str, weights: dict[str, float], settings: dict[str, float], seed: int
) -> None:
    overrides = {f"generator.{key}": value for key, value in (GENERATOR_SETTINGS | settings).items()}
    training.train(
        work / "data",
        work / name,
        preset,
        add_data=[work / "synthetic"],
        weights=weights,
        settings=overrides | {"seed": seed},
        cache=work / "cache",
        start_from=work / source,
    )


def adapt_generator(_: Path, work: Path) -> None:
    settings = {"steps": 547, "warmup": 30, "cooldown": 0, "ema": 0.99, "controlled": 0.5}
    train_stage(work, "transferred", "adapted", "base", SOURCE_WEIGHTS | SYNTHETIC_WEIGHTS, settings, seed=0)


def pretrain_control_input(_: Path, work: Path) -> None:
    dataset = data.Dataset(work / "data")
    pretrain_controls(work / "adapted", dataset, FINAL_WEIGHTS, work / "cache", work / "pretrained")


def train_generator(_: Path, work: Path) -> None:
    settings = {"steps": 834, "warmup": 10, "cooldown": 0.7, "ema": 0.98, "controlled": 0.55}
    train_stage(work, "pretrained", "generator", "base", FINAL_WEIGHTS, settings, seed=1)


def distil_generator(_: Path, work: Path) -> None:
    settings = {"steps": 955, "batch": 24, "warmup": 20, "weight_decay": 0.01, "cooldown": 0.7, "ema": 0.98}
    train_stage(work, "generator", "base", "distil", FINAL_WEIGHTS, settings, seed=2)


STAGES = {
    "data": build_data,
    "synthetic": synthesize_data,
    "autoencoder": train_autoencoder,
    "transfer": transfer_weights,
    "adapt": adapt_generator,
    "controls": pretrain_control_input,
    "generator": train_generator,
    "distil": distil_generator,
}

if __name__ == "__main__":
    mocap_directory, work_directory = (Path(argument).resolve() for argument in sys.argv[1:3])
    work_directory.mkdir(parents=True, exist_ok=True)
    for stage in sys.argv[3:] or STAGES:
        STAGES[stage](mocap_directory, work_directory)

"""Cold start, memory and warm times of a model, from one run: python benchmarks/speed.py --help"""

import itertools
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from timing import CLIP_SECONDS, measure_median

_COLD_RUN_COUNT = 3
_FEATURE_SECONDS = (10, 60)
_ACTIONS = ("walks forward", "jumps", "waves", "sits down", "turns left", "kicks", "runs in a circle", "crouches")


class ProcessCost(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float


def measure_process(command: list[str], environment: dict[str, str]) -> ProcessCost:
    """Run `command` to its end. This requires a POSIX system."""
    start_time = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        assert process.stderr is not None
        errors = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed: {errors.decode(errors='replace')}")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return ProcessCost(time.perf_counter() - start_time, usage.ru_utime + usage.ru_stime, peak_bytes / 1e6)


def report_cold_starts(model: str) -> None:
    """Print the median cost of `mogic generate` in a new process, with bytecode and file caches filled."""
    with tempfile.TemporaryDirectory() as directory:
        environment = os.environ | {"PYTHONPYCACHEPREFIX": directory, "PYTHONDONTWRITEBYTECODE": ""}
        command = [sys.executable, "-m", "mogic", "generate", "a person walks in a circle", "--seconds", "5"]
        command += ["--seed", "0", "--model", model]
        print("| Cold `mogic generate`, 5 s | Time | CPU time | Peak memory |\n| --- | --- | --- | --- |")
        for suffix in ("bvh", "glb", "gif"):
            _, *costs = (
                measure_process([*command, "-o", f"{directory}/{index}.{suffix}"], environment)
                for index in range(1 + _COLD_RUN_COUNT)
            )
            wall_seconds, cpu_seconds, megabytes = map(statistics.median, zip(*costs, strict=True))
            print(f"| To {suffix.upper()} | {wall_seconds:.2f} s | {cpu_seconds:.2f} s | {megabytes:.0f} MB |")


def report_warm_times(model: str, backends: list[str], clip_counts: list[int], peer: Path | None) -> None:
    """Print the median time of `generate` on new prompts, with text encoding and clean-up."""
    from mogic import MoGIC  # Only now, since the peak memory of a child process includes its parent's.

    prompts = itertools.cycle(f"a person {a} and then {b}" for a, b in itertools.permutations(_ACTIONS, 2))

    def generate_clips(loaded_model: MoGIC, count: int) -> None:
        loaded_model.generate(list(itertools.islice(prompts, count)), seconds=CLIP_SECONDS, seed=0)

    print(f"\n| Warm, {CLIP_SECONDS} s clips | {' | '.join(f'{count} at once' for count in clip_counts)} |")
    print("| --- " * (1 + len(clip_counts)) + "|")
    for name in [*backends, *(["peer"] if peer else [])]:
        if name == "peer":
            work = runpy.run_path(str(peer))["generate"]
        else:
            work = partial(generate_clips, MoGIC.from_pretrained(model, device="cpu", backend=name))
        seconds = [measure_median(partial(work, count), warm_up_count=1)[0] for count in clip_counts]
        print(f"| {name} | {' | '.join(f'{1000 * value:.0f} ms' for value in seconds)} |", flush=True)


def report_feature_times(model: str) -> None:
    """Print the median time of each feature through the API, for short and long motions."""
    from mogic import MoGIC
    from mogic.constraints import JointTarget, Waypoint

    loaded_model = MoGIC.from_pretrained(model, device="cpu")
    constraints = [Waypoint(4, (3, 2), 90), JointTarget(6, "right_wrist", (3.5, 1.0, 2.1))]
    rows: dict[str, list[str]] = {}
    with tempfile.TemporaryDirectory() as directory:
        for seconds in _FEATURE_SECONDS:
            generate = partial(loaded_model.generate, "a person walks in a circle", seconds=seconds, seed=0)
            motion = generate()
            steps = [(_ACTIONS[index % 3], 2.5) for index in range(round(seconds / 2.5))]
            features = {
                "`generate`": generate,
                "With a waypoint and a hand target": partial(generate, constraints=constraints),
                "`timeline`, in steps of 2.5 s": partial(loaded_model.timeline, steps, seed=0),
                "`inbetween`, the middle half": partial(loaded_model.inbetween, motion, seed=0),
                "`loop`": partial(loaded_model.loop, motion, seed=0),
                "`caption`": partial(loaded_model.caption, motion),
                "`predict_intention`": partial(loaded_model.predict_intention, motion, seed=0),
            }
            for suffix in ("bvh", "glb", "gif", "mp4"):
                features[f"Writing {suffix.upper()}"] = partial(motion.save, f"{directory}/a.{suffix}", overwrite=True)
            for name, work in features.items():
                rows.setdefault(name, []).append(f"{measure_median(work, warm_up_count=1)[0]:.2f} s")
    print(f"\n| | {' | '.join(f'{seconds} s of motion' for seconds in _FEATURE_SECONDS)} |")
    print("| --- " * (1 + len(_FEATURE_SECONDS)) + "|")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")


def main(
    model: Annotated[str, typer.Option(help="A model directory.")] = "bundled",
    backend: Annotated[list[str] | None, typer.Option(help="For the warm times.", show_default="onnx")] = None,
    clips: Annotated[list[int] | None, typer.Option(help="Batch sizes.", show_default="1 and 32")] = None,
    peer: Annotated[Path | None, typer.Option(help="A Python file whose generate(clips) runs another method.")] = None,
    features: Annotated[bool, typer.Option(help="Also time every feature. This needs the video extra.")] = False,
) -> None:
    """Print the tables of docs/speed.md for the CPU."""
    report_cold_starts(model)
    report_warm_times(model, backend or ["onnx"], clips or [1, 32], peer)
    if features:
        report_feature_times(model)


if __name__ == "__main__":
    typer.run(main)

"""A `mogic` command without a model, which writes a prepared walk. The prompts "fail" and "hang" do as they say.

It saves the last command's arguments, constraints and joints to last_call.json in the directory MOGIC_STUB_DIRECTORY.
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path

if "fail" in sys.argv:
    sys.exit("Seed 1\nError: the prompt is invalid")
if "hang" in sys.argv:
    time.sleep(300)

import bodies
from mogic import Motion
from mogic.animation import STANDARD_SKELETON
from mogic.animation.editing import replace_frames
from mogic.animation.retargeting import retarget
from mogic.animation.spans import spans_to_mask
from mogic.cli import main
from mogic.constraints import load_constraints, serialize_constraints

if sys.argv[1] == "convert":
    main()

parser = argparse.ArgumentParser()
parser.add_argument("command")
parser.add_argument("source")
for name in ("output", "character", "regenerate", "constraints", "text", "seed", "fps", "seconds", "speed", "root"):
    parser.add_argument(f"--{name}")
parser.add_argument("--loop", action="store_true")
options = parser.parse_args()
record = vars(options).copy()
if options.command == "generate":
    bodies.make_walk(float(options.seconds), turn=150).save(
        options.output, character=options.character, fps=float(options.fps)
    )
else:
    source = Motion.load(options.source)
    mask = spans_to_mask([tuple(map(float, options.regenerate.split(":")))], source)
    walk = bodies.make_walk(source.seconds, speed=0.5, twist=30, fps=source.fps)
    replace_frames(source, retarget(walk, STANDARD_SKELETON), mask).save(options.output)
    record |= {"input_joints": source.joints.tolist(), "generated_indices": mask.nonzero()[0].tolist()}
if options.constraints:
    record["constraints"] = serialize_constraints(load_constraints(options.constraints))
record["output_joints"] = Motion.load(options.output).joints.tolist()
Path(os.environ["MOGIC_STUB_DIRECTORY"], "last_call.json").write_text(json.dumps(record))

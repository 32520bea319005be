"""HumanML3D's captions for CMU's takes, as a table: python cmu_captions.py HUMANML3D captions.csv

HUMANML3D is a clone of that data set's repository, with HumanML3D/texts.zip unpacked in place. The table names takes as
CMU does ("01_01"), so it fits a directory of CMU's BVH files.
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path

from mogic.data.captions import read_text_file
from mogic.data.table import write_table

FPS = 20


def main(repository: str, destination: str) -> None:
    data, rows, splits = Path(repository) / "HumanML3D", [], defaultdict(set)
    if Path(destination).exists():
        sys.exit(f"{destination} already exists")
    split_of = {
        name: split for split in ("train", "val", "test") for name in (data / f"{split}.txt").read_text().split()
    }
    with (Path(repository) / "index.csv").open(encoding="utf-8", newline="") as file:
        clips = [row for row in csv.DictReader(file) if "/CMU/" in row["source_path"]]
    for clip in clips:
        name, take = Path(clip["new_name"]).stem, Path(clip["source_path"]).stem.removesuffix("_poses")
        first, last = int(clip["start_frame"]) / FPS, int(clip["end_frame"]) / FPS
        if name in split_of:
            splits[take].add(split_of[name])
            for row in read_text_file(data / "texts" / f"{name}.txt", []):
                end = last if row.end is None else min(first + row.end, last)
                if end > first + row.start:
                    rows.append((take, round(first + row.start, 2), round(end, 2), row.caption))
    # HumanML3D splits by clip, so one take can be on both sides. Here a take that it trains on is never scored.
    split = {take: next(name for name in ("train", "val", "test") if name in names) for take, names in splits.items()}
    write_table(Path(destination), ["file", "start", "end", "caption", "split"], [(*r, split[r[0]]) for r in rows])


if __name__ == "__main__":
    main(*sys.argv[1:])

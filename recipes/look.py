"""Render previews for visual inspection of a model: python recipes/look.py OUTPUT_DIRECTORY --help"""

from pathlib import Path

import typer
from PIL import Image, ImageDraw, ImageFont

from mogic import MoGIC, Motion
from mogic.files import check_writable, write_atomically
from mogic.rendering import Renderer, render_contact_sheet

# fmt: off
SHEETS = {
    "everyday": [
        "walk", "run", "wave", "sit", "dance", "a person bows", "a person claps", "a person drinks from a cup",
        "a person picks up a box", "a person sweeps the floor", "a person climbs stairs", "a person shrugs",
        "a person talks on the phone", "a person stretches and yawns", "a person looks around nervously",
        "a person steps over an obstacle", "a person washes a window", "a person shakes hands", "a person kneels down",
        "a person plays the guitar",
    ],
    "sport": [
        "a person does a cartwheel", "a person does a backflip", "a person swims", "a person lies down on the floor",
        "a person crawls under something", "a person gets up from the ground", "a person does push-ups",
        "a person rolls on the ground", "a person does a handstand", "a person falls over", "jumping jacks",
        "a person swings a golf club", "a person dribbles a basketball", "a boxer throws punches",
        "a person kicks a soccer ball", "a person swings a sword", "a person climbs a ladder", "a person does lunges",
        "a person hops on one foot", "a ballerina does a pirouette",
    ],
    "manner-and-order": [
        "a zombie shuffles forward", "a drunk person stumbles around", "a person limps", "a person skips happily",
        "a person sneaks forward", "a soldier marches", "an old man walks slowly", "a person walks like a robot",
        "a person dances salsa", "a person flaps their arms like a chicken", "a person runs in a circle",
        "a person walks in a zigzag", "a person jumps three times", "a person does two squats",
        "a person runs, then stops and turns around", "a person walks forward and then waves",
        "a person kicks with the left leg and then with the right", "a person stands up and walks away",
        "a person crouches, then jumps", "a person walks backwards and then sits down",
    ],
}
GALLERY = [
    "a person walks in a circle", "a person dances salsa", "a person kicks with the left leg",
    "a person swings a golf club", "a person sneaks forward", "a person runs and then jumps",
]
# fmt: on
_TILE_SIZE = 260
_COLUMN_COUNT = 3
_GALLERY_SECONDS = 5


def render_gallery_frames(motions: list[Motion]) -> list[Image.Image]:
    """Render every second frame of `motions` in a grid, each labelled with its prompt."""
    renderers = [Renderer(motion, _TILE_SIZE) for motion in motions]
    frames = []
    for index in range(0, len(motions[0]), 2):
        frames.append(
            frame := Image.new("RGB", (_COLUMN_COUNT * _TILE_SIZE, len(motions) // _COLUMN_COUNT * _TILE_SIZE))
        )
        for tile_index, renderer in enumerate(renderers):
            left = tile_index % _COLUMN_COUNT * _TILE_SIZE
            top = tile_index // _COLUMN_COUNT * _TILE_SIZE
            frame.paste(renderer.render_frame(index), (left, top))
            ImageDraw.Draw(frame).text((left + 8, top + 6), renderer.motion.text, "black", ImageFont.load_default(14))
    palette = frames[0].quantize(96)
    return [frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames]


def main(
    output_directory: Path, model: str | None = None, seed: int = 0, gallery: bool = False, force: bool = False
) -> None:
    """Write contact sheets of 60 prompts, or the README's gallery."""
    loaded_model = MoGIC.from_pretrained(model)
    if gallery:
        check_writable(path := output_directory / "gallery.gif", force)
        first, *others = render_gallery_frames(loaded_model.generate(GALLERY, seconds=_GALLERY_SECONDS, seed=seed))
        with write_atomically(path) as temporary_path:
            first.save(
                temporary_path, save_all=True, append_images=others, duration=2000 / loaded_model.config.fps, loop=0
            )
        return
    for name, prompts in SHEETS.items():
        check_writable(path := output_directory / f"{name}.png", force)
        with write_atomically(path) as temporary_path:
            render_contact_sheet(loaded_model.generate(prompts, seed=seed), frames=8, size=110).save(temporary_path)


if __name__ == "__main__":
    typer.run(main)

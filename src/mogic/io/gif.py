"""An animated GIF preview, written one frame at a time."""

from pathlib import Path

from PIL import GifImagePlugin, Image, ImageChops

from mogic.io.export import Export
from mogic.io.preview_keypoints import encode_gif_comment, encode_keypoints
from mogic.rendering import Renderer

_FPS = 20
"""GIF frame delays are multiples of 10 ms, so most rates would play at the wrong speed."""


def write(export: Export, path: Path) -> None:
    motion = export.motion.resample(_FPS)
    renderer = Renderer(motion)
    palette = renderer.render_strip(4).reduce(2).quantize(255, Image.Quantize.MEDIANCUT)
    previous_frame = None
    with path.open("wb") as file:
        for index, image in enumerate(renderer):
            export.report_progress(index / len(motion))
            frame = image.quantize(palette=palette, dither=Image.Dither.NONE)
            if previous_frame is None:
                info = {"loop": 0, "comment": motion.text or "", "optimize": False}
                file.writelines(GifImagePlugin.getheader(frame.copy(), info=info)[0])
                changed_box = (0, 0, *frame.size)
            else:
                changed_box = ImageChops.difference(frame, previous_frame).getbbox() or (0, 0, 1, 1)
            file.writelines(
                GifImagePlugin.getdata(frame.crop(changed_box), changed_box[:2], duration=1000 // _FPS, disposal=1)
            )
            previous_frame = frame
        file.write(encode_gif_comment(encode_keypoints(renderer)) + b";")

"""The commands that process a motion file without a model."""

from typer import Context

from mogic.cli.option_groups import READING, WRITING, add_option_groups
from mogic.cli.options import EditOutputs, Force, MotionFile, RequiredOutputs


@add_option_groups(WRITING, READING)
def convert(context: Context, source: MotionFile, output: RequiredOutputs, force: Force = False) -> None:
    """Write a motion in another format."""
    from mogic.animation import Motion
    from mogic.cli.outputs import OutputWriter

    motion = Motion.load(source, **READING.get_options(context))
    OutputWriter(output, [source.stem], force, WRITING.get_options(context)).write_motions([motion])


@add_option_groups(WRITING, READING)
def clean(context: Context, source: MotionFile, output: EditOutputs = None, force: Force = False) -> None:
    """Remove foot sliding and floor penetration from a clip, on its own rig."""
    from mogic.animation import Motion
    from mogic.animation.postprocess import clean_motion
    from mogic.cli.outputs import OutputWriter

    motion = Motion.load(source, **READING.get_options(context))
    writer = OutputWriter(output, [f"{source.stem} clean"], force, WRITING.get_options(context), source)
    writer.write_motions([clean_motion(motion)])

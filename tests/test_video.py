import subprocess
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import bodies
from mogic import MogicError, Motion
from mogic.errors import MogicWarning
from mogic.io.video import read_visual_input, sample_video_frames

WALK = "a person walks forward"


def make_image(second, size=(64, 48)):
    """An image whose grey level encodes `second`, with a red top left corner."""
    image = Image.new("RGB", size, (40 + 50 * second,) * 3)
    image.paste((255, 0, 0), (0, 0, size[0] // 3, size[1] // 3))
    return image


def write_video(
    path, codec="h264", fps=25, seconds=3.5, rotation_degrees=0, options=None, matrix=None, audio_seconds=0
):
    with av.open(path, "w", options=options) as video:
        stream = video.add_stream(codec, Fraction(fps).limit_denominator(1001))
        codec_context = stream.codec_context
        codec_context.width, codec_context.height = make_image(0).rotate(-rotation_degrees, expand=True).size
        codec_context.pix_fmt = {"mjpeg": "yuvj420p", "prores": "yuv422p10le"}.get(codec, "yuv420p")
        if rotation_degrees:
            stream.set_display_rotation(rotation_degrees)
        if matrix:
            stream.set_display_matrix([65536 * value for value in (*matrix[0], 0, *matrix[1], 0, 0, 0, 16384)])
        if audio_seconds:
            audio = video.add_stream("pcm_s16le", 8000, layout="mono")
            for second in range(audio_seconds):
                silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.int16), layout="mono")
                silence.sample_rate = 8000
                silence.pts = 8000 * second
                video.mux(audio.encode(silence))
        for index in range(round(seconds * fps)):
            image = make_image(int(index / fps + 0.3) % 4).rotate(-rotation_degrees, expand=True)
            video.mux(stream.encode(av.VideoFrame.from_image(image)))
        video.mux(stream.encode())
    return path


@pytest.mark.parametrize(
    ("name", "codec", "fps", "rotation_degrees"),
    [
        ("a.mp4", "h264", 29.97, 0),
        ("a.MOV", "h264", 30, -90),
        ("a.mp4", "hevc", 60, 180),
        ("a.mov", "prores", 24, 0),
        ("a.webm", "libvpx-vp9", 10, 0),
        ("a.avi", "mjpeg", 2, 0),
        ("a.mkv", "mpeg4", 240, 0),
    ],
)
def test_video_is_sampled_once_per_second_with_rotation_applied(tmp_path, name, codec, fps, rotation_degrees):
    images, seconds = read_visual_input(
        write_video(tmp_path / name, codec, fps, rotation_degrees=rotation_degrees), None, 32
    )
    expected = read_visual_input(None, [make_image(second) for second in range(4)], 32).images
    assert seconds == pytest.approx(3.5, abs=0.02)
    assert np.abs(np.array(images, float) - expected).mean() < 4


@pytest.mark.parametrize(
    ("matrix", "transpose"),
    [
        ([(-1, 0), (0, 1)], Image.Transpose.FLIP_LEFT_RIGHT),
        ([(1, 0), (0, -1)], Image.Transpose.FLIP_TOP_BOTTOM),
        ([(0, 1), (1, 0)], Image.Transpose.TRANSPOSE),
        ([(0, -1), (-1, 0)], Image.Transpose.TRANSVERSE),
    ],
)
def test_reflecting_display_matrix_is_applied(tmp_path, matrix, transpose):
    (image,) = sample_video_frames(write_video(tmp_path / "a.mp4", seconds=0.2, matrix=matrix), [0], 1, 64)
    assert np.abs(np.asarray(image, float) - np.asarray(make_image(0).transpose(transpose))).mean() < 4


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_variable_rate_frame_is_displayed_until_the_next_frame(tmp_path, name):
    with av.open(tmp_path / name, "w") as container:
        stream = container.add_stream("h264", 10, {"bf": "0"}, width=64, height=48)
        for level, timestamp in [(0, 0), (1, 1), (2, 45), (3, 50), (3, 51)]:
            frame = av.VideoFrame.from_image(make_image(level))
            frame.pts = timestamp
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    per_second = read_visual_input(tmp_path / name, None, 64).images
    for images in (per_second, sample_video_frames(tmp_path / name, range(6), 6, 64)):
        assert [round((np.asarray(image)[40, 40, 1] - 40.0) / 50) for image in images] == [0, 1, 1, 1, 1, 3]


@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "h264"), ("a.webm", "libvpx")])
def test_truncated_matroska_is_rejected(tmp_path, name, codec):
    path = write_video(tmp_path / name, codec, fps=10, seconds=10)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(MogicError, match=r"truncated: the header states 10\.0 s"):
        read_visual_input(path, None, 32)
    with pytest.raises(MogicError, match="truncated"):
        list(sample_video_frames(path, range(10), 10, 32))


def test_longer_audio_stream_is_not_truncation(tmp_path):
    path = write_video(tmp_path / "a.mkv", seconds=2, audio_seconds=8)
    assert read_visual_input(path, None, 32).seconds == pytest.approx(2)


@pytest.mark.parametrize(("transfer", "grey_signal", "white_signal"), [(16, 0.38, 0.58), (18, 0.38, 0.75)])
def test_hdr_reference_levels_are_tone_mapped(tmp_path, transfer, grey_signal, white_signal):
    """The PQ and HLG signal levels of ITU-R BT.2408: 26 cd/m² is sRGB 100 if 203 cd/m² is white."""
    planes = np.full((3, 48, 64), 512, np.uint16)
    planes[0, :, :32] = 64 + 876 * grey_signal
    planes[0, :, 32:] = 64 + 876 * white_signal
    with av.open(tmp_path / "a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 10, width=64, height=48, pix_fmt="yuv444p10le")
        stream.codec_context.color_trc = transfer
        frame = av.VideoFrame(64, 48, "yuv444p10le")
        for plane, values in zip(frame.planes, planes, strict=True):
            plane.update(values.tobytes())
        container.mux(stream.encode(frame))
        container.mux(stream.encode())
    (image,) = sample_video_frames(tmp_path / "a.mkv", [0], 1, 64)
    np.testing.assert_allclose(np.asarray(image)[24, [8, 56]], [[100] * 3, [248] * 3], atol=4)


def test_image_directory_reads_avif_and_tiff_and_reports_heic(tmp_path):
    expected = [make_image(second) for second in range(3)]
    for image, name in zip(expected, ("1.avif", "2.TIF", "3.tiff"), strict=True):
        image.save(tmp_path / name)
    (tmp_path / "4.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.warns(MogicWarning, match=r"skipped 1 image.*not supported.*4\.HEIC"):
        images = read_visual_input(tmp_path, None, 32).images
    assert np.abs(np.array(images, float) - read_visual_input(None, expected, 32).images).mean() < 2


def test_image_files_directories_and_arrays_are_equivalent(model, tmp_path):
    images = [make_image(second) for second in range(3)]
    files = [tmp_path / f"frame{index}.png" for index in (2, 9, 10)]
    for image, file in zip(images, files, strict=True):
        image.save(file)
    inputs = [{"images": images}, {"images": files}, {"images": np.array(images)}, {"video": tmp_path}]
    first, *others = (model.generate(seconds=3, seed=0, **options).joints for options in inputs)
    for joints in others:
        np.testing.assert_array_equal(joints, first)
    single_image_results = [
        model.generate(seed=0, **options).joints for options in ({"images": images[0]}, {"video": files[0]})
    ]
    np.testing.assert_array_equal(*single_image_results)


def test_exif_orientation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    make_image(0).rotate(90, expand=True).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(
        *(read_visual_input(None, one, 32).images for one in (tmp_path / "a.png", make_image(0)))
    )


def test_visual_input_conditions_generation_and_inbetweening(model, tmp_path):
    video = write_video(tmp_path / "a.mp4", seconds=23)
    motion = bodies.make_walk(4)
    assert len(model.generate(video=video, seed=0)) == 460
    for call in (
        lambda **frames: model.generate(WALK, seconds=2, seed=0, **frames),
        lambda **frames: model.inbetween(motion, seed=0, **frames),
    ):
        without_frames, with_video, other = call().joints, call(video=video).joints, call(images=make_image(2)).joints
        assert not np.allclose(without_frames, with_video, atol=1e-4) and not np.allclose(with_video, other, atol=1e-4)


def test_cli_matches_api(cli, run, model, tmp_path):
    video = write_video(tmp_path / "a.mp4")
    assert cli("generate", "--video", video, "--count", 2, "-o", "a.npz", "--seed", 1, "--model", run).code == 0
    expected = model.generate([None, None], video=video, seed=1)[1]
    np.testing.assert_allclose(Motion.load(tmp_path / "a-2.npz").joints, expected.joints, atol=1e-2)


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda content: b"", "the file is empty"),
        (lambda content: b"not a video" * 50, "Invalid data"),
        (lambda content: content[: len(content) * 2 // 3], "cannot read the video"),
        (lambda content: None, "No such file"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"movflags": "faststart"}])
def test_invalid_video_prints_one_error_line(cli, run, tmp_path, corrupt, cause, options):
    content = corrupt(write_video(video := tmp_path / "a.mp4", seconds=20, options=options).read_bytes())
    video.unlink() if content is None else video.write_bytes(content)
    result = cli("generate", "--video", video, "-o", "out.npz", "--model", run)
    assert (result.code, result.err.count("\n"), (tmp_path / "out.npz").exists()) == (1, 1, False)
    assert cause in result.err and "a.mp4" in result.err


def test_invalid_visual_input_error_names_the_cause(model, tmp_path):
    (tmp_path / "a.png").write_text("not an image")
    for options, cause in [
        ({}, "give text, a video, images or constraints"),
        ({"images": []}, "1 to 600 images, not 0"),
        ({"images": tmp_path / "a.png"}, "a.png: the file is not an image"),
        ({"images": np.zeros((8, 8, 3))}, "must be uint8"),
        ({"images": [3]}, "must be a file"),
        ({"images": make_image(0), "video": "a.mp4"}, "either"),
        ({"video": write_video(tmp_path / "long.mp4", fps=1, seconds=700)}, "over 600 s"),
    ]:
        with pytest.raises(MogicError, match=cause):
            model.generate(**options)


def test_image_encoder_is_loaded_lazily(run):
    script = (
        f"import sys, mogic; m = mogic.MoGIC.from_pretrained({str(run)!r});"
        "m.caption(m.inbetween(m.generate('walks')));"
        "assert not [name for name in sys.modules if name == 'av' or name.endswith('modeling_dinov2')]"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(("family", "mean", "std"), [("CLIP", 0.48145466, 0.26862954), ("Siglip", 0.5, 0.5)])
def test_two_tower_encoder_matches_reference_preprocessing(tmp_path, family, mean, std):
    import torch

    import encoders
    from mogic.models.image_encoder import ImageEncoder

    reference_model = encoders.save_small_dual_encoder(tmp_path, family)
    encoder = ImageEncoder(str(tmp_path), torch.device("cpu"))
    inputs = []
    encoder.model.register_forward_pre_hook(
        lambda _, __, kwargs: inputs.append(kwargs["pixel_values"]), with_kwargs=True
    )
    (vectors,) = encoder.embed([np.asarray(make_image(0, (32, 32)))])
    assert inputs[0][0, 0, 0, 0] == pytest.approx((1 - mean) / std)
    torch.testing.assert_close(vectors, reference_model.vision_model(inputs[0]).pooler_output.detach())
    assert next(encoder.embed([np.zeros((48, 48, 3), np.uint8)])).shape == (1, 32)

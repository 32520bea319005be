"""The export to ONNX, and the agreement of ONNX Runtime and CUDA with torch on a CPU."""

import json
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import bodies
import encoders
from mogic import MoGIC, MogicError
from mogic.errors import MogicWarning
from mogic.io.preview_keypoints import write_preview_frame
from mogic.models.checkpoint import save_network
from mogic.models.export import check_outputs, export_model
from mogic.models.export_inputs import create_example_inputs
from mogic.models.network import Network
from mogic.models.programs import bind_programs
from mogic.rendering import Renderer
from mogic.training import get_recipe, train

requires_onnxruntime = pytest.mark.skipif(not find_spec("onnxruntime"), reason="requires onnxruntime")
requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA GPU")
WALK = "a person walks forward"
HAND = "a person raises the left hand"
IMPORT_BLOCKER = """
import sys

class ImportBlocker:
    packages = sys.argv.pop(1).split(",")

    def find_spec(self, name, path=None, target=None):
        if name in self.packages:
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, ImportBlocker())
from mogic.cli import main
main()
"""
MOTION_CALLS = {
    "predicted_duration": lambda model, **options: model.generate(WALK, **options),
    "batch": lambda model, **options: model.generate([WALK, HAND, "walks"], seconds=[2, 0.2, 3], **options)[0],
    "windows": lambda model, **options: model.generate(WALK, seconds=12, **options),
    "guided_sde": lambda model, **options: model.generate(HAND, seconds=2, guidance=3, solver="sde", **options),
    "images": lambda model, **options: generate_from_images(model, **options),
    "timeline": lambda model, **options: model.timeline([(WALK, 2), (HAND, 2)], **options),
    "inbetween": lambda model, **options: model.inbetween(bodies.make_walk(3), [(1, 2)], **options),
    "transition": lambda model, **options: model.transition(
        bodies.make_walk(1), bodies.make_standing_motion(1), **options
    ),
    "loop": lambda model, **options: model.loop(bodies.make_walk(3), WALK, **options),
    "intention": lambda model, **options: model.predict_intention(bodies.make_walk(2), **options).motion,
}


def write_images(directory):
    """Write preview frames, which both kinds of model read without a pose model."""
    renderer = Renderer(bodies.make_walk(1), 128)
    paths = [Path(directory) / f"{index}.png" for index in (0, 8, 16)]
    for path in paths:
        write_preview_frame(renderer, int(path.stem), path)
    return paths


def generate_from_images(model, **options):
    with tempfile.TemporaryDirectory() as directory:
        return model.generate(WALK, images=write_images(directory), seconds=2, **options)


@pytest.fixture(scope="module")
def exported_directory(run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("exported")
    for name in ("config.json", "model.safetensors"):
        shutil.copy(run / name, directory)
    export_model(directory)
    return directory


@pytest.fixture
def model_directory(exported_directory, tmp_path):
    return shutil.copytree(exported_directory, tmp_path / "model")


@pytest.fixture(scope="module", params=["bundled", "tiny"])
def backend_pair(request):
    """One model on ONNX Runtime and on torch."""
    source = None if request.param == "bundled" else request.getfixturevalue("exported_directory")
    return [MoGIC.from_pretrained(source, device="cpu", backend=name) for name in ("onnx", "torch")]


def update_config(directory, **changes):
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


def run_without_packages(packages, *arguments):
    """Run the command line in a process in which `packages` cannot be imported."""
    command = [sys.executable, "-c", IMPORT_BLOCKER, ",".join(packages), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@requires_onnxruntime
@torch.no_grad()
def test_bundled_graphs_match_the_source():
    """After a change to the networks or the bundled model, run `mogic export bundled`."""
    model = MoGIC.from_pretrained(device="cpu")
    assert model.backend.name == "onnx"
    for variant in range(2):
        inputs = create_example_inputs(model.network, variant)
        for name, program in bind_programs(model.network).items():
            outputs = model.backend.run_program(name, *(tensor.numpy() for tensor in inputs[name]))
            check_outputs(outputs, program(*inputs[name]))


@requires_onnxruntime
@pytest.mark.parametrize("call", MOTION_CALLS.values(), ids=MOTION_CALLS)
def test_backends_agree_to_one_millimetre(backend_pair, call):
    actual, expected = (call(model, seed=0, clean=False).joints for model in backend_pair)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-3)


@requires_onnxruntime
def test_backends_agree_on_constraints(backend_pair):
    if not backend_pair[0].config.transformer.controls:
        pytest.skip("the model has no control input")
    actual, expected = (model.generate(WALK, seconds=3, speed=1, turn_degrees=90, seed=0) for model in backend_pair)
    np.testing.assert_allclose(actual.joints, expected.joints, rtol=0, atol=1e-3)


@requires_onnxruntime
def test_backends_agree_on_text_and_attention(backend_pair):
    actual, expected = backend_pair
    motions = [bodies.make_walk(12), bodies.make_standing_motion(1, left_arm=80)]
    assert actual.caption(motions) == expected.caption(motions)
    assert actual.intent(motions, beams=1) == expected.intent(motions, beams=1)
    np.testing.assert_allclose(*(model.attention(motions[0], HAND).weights for model in backend_pair), atol=1e-3)


@requires_onnxruntime
def test_concurrent_first_use_matches_serial_use(exported_directory):
    model = MoGIC.from_pretrained(exported_directory, backend="onnx")

    def generate_joints(seed):
        return model.generate(WALK, seconds=1 + seed % 3, seed=seed).joints

    with ThreadPoolExecutor(4) as pool:
        for seed, joints in enumerate(list(pool.map(generate_joints, range(12)))):
            np.testing.assert_array_equal(joints, generate_joints(seed))


@requires_onnxruntime
@pytest.mark.parametrize(
    ("family", "changes"),
    [("CLIP", {"transformer.experts": []}), ("Siglip", {"distilled": {}, "transformer.length_input": True})],
)
def test_graphs_of_other_architectures_run_with_new_weights(tmp_path, family, changes):
    encoders.save_small_dual_encoder(tmp_path / "encoder", family)
    changes = changes | {"text_encoder": str(tmp_path / "encoder"), "text_width": 32, "vision": None, "intention": None}
    config = get_recipe("tiny", {f"model.{name}": value for name, value in changes.items()}).model
    torch.manual_seed(0)
    save_network(network := Network(config), tmp_path)
    assert "text" in export_model(tmp_path).manifest.encoders
    for parameter in network.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    save_network(network, tmp_path)
    models = [MoGIC.from_pretrained(tmp_path, device="cpu", backend=name) for name in ("onnx", "torch")]
    actual, expected = (model.generate(WALK, seconds=1, seed=0, keep_pace=True, clean=False) for model in models)
    np.testing.assert_allclose(actual.joints, expected.joints, rtol=0, atol=1e-3)


@requires_onnxruntime
@pytest.mark.parametrize("backend", ["onnx", "torch"])
def test_saved_model_keeps_its_graphs(exported_directory, tmp_path, backend):
    original = MoGIC.from_pretrained(exported_directory, device="cpu", backend=backend)
    original.save_pretrained(tmp_path / "copy")
    copy = MoGIC.from_pretrained(tmp_path / "copy", device="cpu")
    assert copy.backend.name == "onnx"
    np.testing.assert_allclose(*(model.generate(WALK, seed=0).joints for model in (copy, original)), atol=1e-3)


@pytest.mark.parametrize("cause", ["cannot be read", "another architecture"])
def test_unusable_graphs_fall_back_to_torch_with_a_warning(model_directory, cause):
    if cause == "cannot be read":
        (model_directory / "graphs.zip").write_bytes((model_directory / "graphs.zip").read_bytes()[:-100])
    else:
        update_config(model_directory, fps=30)
    with pytest.warns(MogicWarning, match=f"{cause}.*run mogic export"):
        assert MoGIC.from_pretrained(model_directory, device="cpu").backend.name == "torch"


def test_truncated_weights_are_refused(model_directory):
    path = model_directory / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(MogicError, match="cannot load the model"):
        MoGIC.from_pretrained(model_directory, device="cpu")


def test_changed_text_encoder_is_refused(model_directory, tmp_path):
    model = MoGIC.from_pretrained(model_directory, device="cpu", backend="torch")
    copy = shutil.copytree(model.config.text_encoder, tmp_path / "encoder")
    transformers.AutoModel.from_config(transformers.AutoConfig.from_pretrained(copy)).save_pretrained(copy)
    update_config(model_directory, text_encoder=str(copy), text_encoder_fingerprint=model.text_encoder.fingerprint)
    with pytest.raises(MogicError, match="not the text encoder that this network was trained with"):
        MoGIC.from_pretrained(model_directory, device="cpu").generate(WALK)


def test_encoder_without_safetensors_runs_on_torch(model_directory, tmp_path):
    model = MoGIC.from_pretrained(model_directory, device="cpu", backend="torch")
    copy = shutil.copytree(model.config.text_encoder, tmp_path / "encoder")
    torch.save(transformers.AutoModel.from_pretrained(copy).state_dict(), copy / "pytorch_model.bin")
    (copy / "model.safetensors").unlink()
    update_config(model_directory, text_encoder=str(copy))
    with pytest.warns(MogicWarning, match="text encoder is not exported.*has no model.safetensors"):
        export_model(model_directory)
    actual = MoGIC.from_pretrained(model_directory, device="cpu").generate(WALK, seed=0)
    np.testing.assert_allclose(actual.joints, model.generate(WALK, seed=0).joints, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"backend": "jax"}, "backend must be"),
        ({"backend": "onnx", "device": "cuda"}, "CPU only"),
        ({"backend": "onnx"}, "run mogic export"),
    ],
)
def test_unavailable_backend_is_refused(model_directory, options, cause):
    (model_directory / "graphs.zip").unlink()
    with pytest.raises(MogicError, match=cause):
        MoGIC.from_pretrained(model_directory, **options)


def test_export_command_is_reproducible(cli, model_directory):
    expected = (model_directory / "graphs.zip").read_bytes()
    (model_directory / "graphs.zip").unlink()
    assert cli("export", model_directory).code == 0
    assert (model_directory / "graphs.zip").read_bytes() == expected
    assert "no model directory missing" in cli("export", "missing").err


@requires_onnxruntime
def test_training_exports_when_it_ends(dataset, run, tmp_path, monkeypatch):
    monkeypatch.setattr("mogic.training.run._MIN_EXPORTED_PARAMETER_COUNT", 0)
    settings = {"generator.steps": 1, "generator.epochs": None, "generator.batch": 4}
    train(dataset, tmp_path, "finetune-text", start_from=run, settings=settings, device="cpu", quiet=True)
    assert MoGIC.from_pretrained(tmp_path, device="cpu").backend.name == "onnx"


@requires_onnxruntime
def test_bundled_model_runs_without_extras(tmp_path):
    image = write_images(tmp_path)[0]
    packages = ["torch", "transformers", "onnx", "av", "fastapi", "accelerate", "openai", "mediapipe"]
    for arguments in [
        ["generate", WALK, "--image", image, "-o", tmp_path / "a.glb", "-o", tmp_path / "a.gif"],
        ["intent", tmp_path / "a.glb"],
    ]:
        result = run_without_packages(packages, *arguments)
        assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [
        (["train", "set", "-o", "run"], "train"),
        (["export", "bundled"], "train"),
        (["evaluate", "set"], "evaluate"),
        (["studio"], "studio"),
        (["generate", WALK, "--device", "cuda"], "torch"),
        (["convert", "a.npz", "-o", "a.mp4"], "mp4"),
    ],
)
def test_missing_extra_is_named(tmp_path, monkeypatch, arguments, extra):
    bodies.make_walk(1).save(tmp_path / "a.npz")
    monkeypatch.chdir(tmp_path)
    result = run_without_packages(["torch", "transformers", "onnx", "av", "fastapi", "accelerate"], *arguments)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
    assert f'"mogic[{extra}]"' in result.stderr


@requires_cuda
@pytest.mark.parametrize("call", MOTION_CALLS.values(), ids=MOTION_CALLS)
def test_cuda_agrees_with_cpu(run, model, call):
    """The first call runs eagerly, the second records a CUDA graph, and the third replays it with other noise."""
    cuda_model = MoGIC.from_pretrained(run, device="cuda")
    for seed in (0, 0, 1):
        actual, expected = (call(item, seed=seed, clean=False).joints for item in (cuda_model, model))
        assert np.abs(actual - expected).mean() < 0.02  # The sampler runs in half precision.


@requires_cuda
def test_cuda_agrees_with_cpu_on_text_attention_and_constraints(run, model):
    cuda_model = MoGIC.from_pretrained(run, device="cuda")
    motion = bodies.make_walk(3)
    assert (cuda_model.caption(motion), cuda_model.intent(motion)) == (model.caption(motion), model.intent(motion))
    np.testing.assert_allclose(*(item.attention(motion, WALK).weights for item in (cuda_model, model)), atol=0.02)
    actual, expected = (item.generate(WALK, seconds=3, speed=1, seed=0).joints for item in (cuda_model, model))
    assert np.abs(actual - expected).mean() < 0.02

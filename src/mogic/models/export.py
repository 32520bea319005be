"""Export of a model's programs and frozen encoders to ONNX graphs without weights."""

import io
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from safetensors.numpy import load_file
from tokenizers import Tokenizer
from torch import Tensor, nn

from mogic.errors import MogicError, MogicWarning, wrap_errors
from mogic.models.checkpoint import get_weight_shapes, load_network, map_stored_names
from mogic.models.config import ModelConfig
from mogic.models.export_inputs import Inputs, create_example_inputs
from mogic.models.graphs import EncoderManifest, GraphArchive, Manifest, compute_signature, is_embedding_table
from mogic.models.image_encoder import ImageEncoder
from mogic.models.network import Network
from mogic.models.programs import Program, bind_programs
from mogic.models.storage import GRAPHS_FILE, WEIGHTS_FILE
from mogic.models.text_encoder import TextEncoder
from mogic.runtime.hub import LOADING_LOCK, find_encoder_file, get_fingerprint_weights

_CPU = torch.device("cpu")
_OPSET = 20
_RUNTIME_DOMAIN = "com.microsoft"
_TOLERANCE = 1e-3
"""The greatest difference between a graph's and torch's output, relative to the output's greatest magnitude."""
_PROBE_TEXTS = ("A person walks forward, then waves.", "Über-fast 90° TURN  (left) 跳", "walks", "a person")


def export_model(directory: Path) -> GraphArchive:
    """Write `graphs.zip` for the model in `directory`, and return its content.

    Each graph is checked against torch at other input sizes than it was traced with, if ONNX Runtime is installed.
    An encoder that cannot be exported is left out with a warning, and then runs on torch.

    Raises:
        MogicError: the model cannot be loaded or exported, or the file cannot be written.
    """
    network = load_network(Network, directory, _CPU)
    config = network.config
    manifest = Manifest(compute_signature(config), get_weight_shapes(network), {}, {})
    stored_names = map_stored_names(network)
    weights = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    examples = [create_example_inputs(network, variant) for variant in range(2)]
    graphs = {}
    for name, program in bind_programs(network).items():
        with wrap_errors(f"cannot export the program {name!r} of {directory}", Exception):
            graphs[name], manifest.graph_weights[name] = _export_program(
                program, network, [example[name] for example in examples], stored_names, weights
            )
    exporters = {"text": _export_text_encoder} | (
        {"image": _export_image_encoder} if config.vision and "video" in config.tasks else {}
    )
    for kind, export_encoder in exporters.items():
        try:
            with wrap_errors(f"the {kind} encoder is not exported, and will require torch", Exception):
                graph, weight_names, manifest.encoders[kind] = export_encoder(config)
        except MogicError as error:
            warnings.warn(str(error), MogicWarning, stacklevel=2)
        else:
            graphs[f"{kind}_encoder"] = graph
            manifest.graph_weights[f"{kind}_encoder"] = weight_names
    archive = GraphArchive.create(manifest, graphs)
    with wrap_errors(f"cannot write {directory / GRAPHS_FILE}", OSError):
        archive.write(directory)
    return archive


def check_outputs(actual: Sequence[np.ndarray], expected: Sequence[Tensor]) -> None:
    """Raise a MogicError unless the outputs of a graph match those of its program."""
    for index, (array, tensor) in enumerate(zip(actual, expected, strict=True)):
        reference = tensor.float().numpy()
        tolerance = _TOLERANCE * np.abs(reference).max()
        if array.shape != reference.shape or not np.allclose(array, reference, rtol=0, atol=tolerance):
            raise MogicError(f"output {index} of the graph differs from torch's by more than {tolerance:.1e}")


def _export_text_encoder(config: ModelConfig) -> tuple[bytes, list[str], EncoderManifest]:
    encoder = TextEncoder.from_config(config, _CPU)
    token_ids = encoder.compute_token_ids(_PROBE_TEXTS)
    tokenizer = Tokenizer.from_file(str(_require_encoder_file(config.text_encoder, "tokenizer.json")))
    tokenizer.no_padding()
    if [tokenizer.encode(text).ids for text in _PROBE_TEXTS] != token_ids:
        raise MogicError("tokenizer.json alone gives other tokens than transformers does")
    token_ids = [ids[: encoder.max_tokens] for ids in token_ids]
    examples = [encoder.pad_tokens(token_ids[2:]), encoder.pad_tokens([*token_ids, []])]
    manifest = EncoderManifest(encoder.fingerprint, [], encoder.settings)
    return _export_encoder(config.text_encoder, encoder.encode, encoder.model, examples, manifest)


def _export_image_encoder(config: ModelConfig) -> tuple[bytes, list[str], EncoderManifest]:
    assert config.vision is not None
    encoder = ImageEncoder.from_config(config.vision, _CPU)
    shape = config.vision.image_size, config.vision.image_size, 3
    rng = np.random.default_rng(0)
    examples = [[torch.from_numpy(rng.integers(0, 256, (count, *shape), np.uint8))] for count in (2, 1)]
    manifest = EncoderManifest(encoder.fingerprint, [])
    return _export_encoder(
        config.vision.encoder, lambda pixels: [encoder.encode_pixels(pixels)], encoder.model, examples, manifest
    )


def _export_encoder(
    name: str, program: Program, model: nn.Module, examples: Sequence[Inputs], manifest: EncoderManifest
) -> tuple[bytes, list[str], EncoderManifest]:
    """Export `program`, with the keys of the encoder's own safetensors file as the names of its weights."""
    weights = load_file(_require_encoder_file(name, WEIGHTS_FILE))
    stored_names = {}
    for parameter_name, tensor in model.state_dict().items():
        # transformers renames keys while it loads them, so they are matched by value.
        array = tensor.numpy()
        candidates = sorted(weights, key=lambda key: not key.endswith(parameter_name))
        for key in candidates:
            stored = weights[key]
            if stored.shape == array.shape and stored.flat[-1] == array.flat[-1] and np.array_equal(stored, array):
                stored_names[parameter_name] = key
                break
    manifest.fingerprint_weights = [_get_stored_name(stored_names, key) for key in get_fingerprint_weights(model)]
    return *_export_program(program, model, examples, stored_names, weights), manifest


def _require_encoder_file(name: str, file_name: str) -> Path:
    if path := find_encoder_file(name, file_name):
        return path
    raise MogicError(f"{name} has no {file_name}")


def _get_stored_name(stored_names: Mapping[str, str], name: str) -> str:
    if name not in stored_names:
        raise MogicError(f"{WEIGHTS_FILE} does not hold the parameter {name} unchanged")
    return stored_names[name]


class _ProgramModule(nn.Module):
    def __init__(self, program: Program, root: nn.Module) -> None:
        super().__init__()
        self.program = program
        self.root = root

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.program(*inputs))


@torch.no_grad()
def _export_program(
    program: Program,
    root: nn.Module,
    examples: Sequence[Inputs],
    stored_names: Mapping[str, str],
    weights: Mapping[str, np.ndarray],
) -> tuple[bytes, list[str]]:
    """Return the serialized graph of `program`, and the keys in `weights` of the parameters of `root` that it uses.

    It is traced on the first of two `examples` and checked on the second. The axes in which they differ are dynamic.
    """
    traced_inputs, checked_inputs = examples
    input_names = [f"input{index}" for index in range(len(traced_inputs))]
    dynamic_axes = {
        name: {axis: f"{name}_{axis}" for axis in range(first.ndim) if first.shape[axis] != second.shape[axis]}
        for name, first, second in zip(input_names, traced_inputs, checked_inputs, strict=True)
    }
    buffer = io.BytesIO()
    # The tracing exporter is deprecated, but the one that is based on `torch.export` is many times slower.
    with LOADING_LOCK, warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _ProgramModule(program, root).eval(),
            tuple(traced_inputs),
            buffer,  # type: ignore[arg-type]
            input_names=input_names,
            dynamic_axes=dynamic_axes,
            opset_version=_OPSET,
            dynamo=False,
            export_params=False,
            do_constant_folding=False,
        )
    model = onnx.load_from_string(buffer.getvalue())
    weight_names = _externalize_weights(model.graph, stored_names)
    _fuse_weight_transposes(model, set(weight_names))
    _simplify_graph(model.graph)
    graph = model.SerializeToString()
    try:
        from mogic.models.onnx_backend import Session
    except ModuleNotFoundError:
        return graph, weight_names
    outputs = Session(graph, weight_names, weights).run_graph(*(tensor.numpy() for tensor in checked_inputs))
    check_outputs(outputs, program(*checked_inputs))
    return graph, weight_names


def _externalize_weights(graph: onnx.GraphProto, stored_names: Mapping[str, str]) -> list[str]:
    """Turn the parameter inputs of `graph` into external initializers named by their stored keys. Return the keys."""
    used_names = {name for node in graph.node for name in node.input} | {output.name for output in graph.output}
    renames: dict[str, str] = {}
    for item in list(graph.input):
        is_parameter = item.name.startswith("root.")
        if is_parameter and item.name in used_names:
            key = _get_stored_name(stored_names, item.name.removeprefix("root."))
            if is_embedding_table(key):
                graph.input.add(name=key, type=item.type)
            elif key not in renames.values():
                initializer = graph.initializer.add(
                    name=key,
                    data_type=onnx.TensorProto.FLOAT,
                    dims=[dimension.dim_value for dimension in item.type.tensor_type.shape.dim],
                    data_location=onnx.TensorProto.EXTERNAL,
                )
                initializer.external_data.add(key="location", value=WEIGHTS_FILE)
            renames[item.name] = key
        if is_parameter or item.name not in used_names:
            graph.input.remove(item)
    for node in graph.node:
        node.input[:] = [renames.get(name, name) for name in node.input]
    return list(dict.fromkeys(renames.values()))


def _fuse_weight_transposes(model: onnx.ModelProto, weight_names: set[str]) -> None:
    """Multiply by each weight matrix as it is stored, so that creating a session makes no transposed copy of it."""
    nodes = model.graph.node
    transposes = {
        node.output[0]: node.input[0]
        for node in nodes
        if node.op_type == "Transpose" and node.input[0] in weight_names and node.attribute[0].ints == [1, 0]
    }
    for node in nodes:
        if node.op_type == "MatMul" and node.input[1] in transposes:
            node.op_type = "FusedMatMul"
            node.domain = _RUNTIME_DOMAIN
            node.input[1] = transposes[node.input[1]]
            node.attribute.append(onnx.helper.make_attribute("transB", 1))
    unused_names = transposes.keys() - {name for node in nodes for name in node.input}
    for index in reversed(range(len(nodes))):
        if nodes[index].output[0] in unused_names:
            del nodes[index]
    model.opset_import.add(domain=_RUNTIME_DOMAIN, version=1)


def _simplify_graph(graph: onnx.GraphProto) -> None:
    """Merge identical nodes, and drop names and traced output sizes. This shortens the creation of a session."""
    output_names = {output.name for output in graph.output}
    renames: dict[str, str] = {}
    first_outputs: dict[bytes, list[str]] = {}
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        outputs = list(node.output)
        node.input[:] = [renames.get(name, name) for name in node.input]
        for field in ("name", "doc_string", "output"):
            node.ClearField(field)
        key = node.SerializeToString() + bytes([len(outputs)])
        if key not in first_outputs or output_names.intersection(outputs):
            first_outputs[key] = [
                name if name in output_names else f"value{len(nodes)}_{index}" for index, name in enumerate(outputs)
            ]
            node.output[:] = first_outputs[key]
            nodes.append(node)
        renames.update(zip(outputs, first_outputs[key], strict=True))
    graph.ClearField("node")
    graph.ClearField("value_info")
    graph.node.extend(nodes)
    for output in graph.output:
        for dimension in output.type.tensor_type.shape.dim:
            dimension.Clear()

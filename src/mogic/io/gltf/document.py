"""A glTF file as its JSON and one binary buffer.

Libraries that model glTF rewrite or drop the materials and extensions that they do not know. Plain JSON loses nothing.
"""

import base64
import copy
import json
import mimetypes
import struct
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np

from mogic.errors import MogicError, wrap_errors
from mogic.io.scene.asset import MAX_FILE_BYTES, read_file_bytes, report_malformed

type JsonObject = dict[str, Any]
ARRAY_BUFFER = 34962
ELEMENT_ARRAY_BUFFER = 34963
_DTYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_COMPONENT_TYPES = {np.dtype(dtype): code for code, dtype in _DTYPES.items()}
_SHAPES: dict[str, tuple[int, ...]] = {"SCALAR": (), "VEC3": (3,), "VEC4": (4,), "MAT4": (4, 4)}
_ACCESSOR_TYPES = {shape: name for name, shape in _SHAPES.items()}
_MAX_ACCESSOR_COUNT = 6_000_000
_MESHOPT_EXTENSIONS = ("EXT_meshopt_compression", "KHR_meshopt_compression")


class Document:
    """`content` is the JSON. All buffers and external images are packed into one buffer on reading."""

    def __init__(self, content: JsonObject, binary: bytes | bytearray = b"") -> None:
        self.content = content
        self._binary = bytearray(binary)

    @staticmethod
    def read(path: Path) -> Document:
        """Read the binary or JSON glTF file at `path`.

        Raises:
            MogicError: the file is malformed, or refers to a URL or to a file outside its directory.
        """
        data = read_file_bytes(path)
        with report_malformed("glTF", struct.error):
            is_json = path.suffix.lower() == ".gltf" and not data.startswith(b"glTF")
            text, chunk = (data, b"") if is_json else _split_chunks(data)
            content = json.loads(text)
            if not str(version := content["asset"]["version"]).startswith("2."):
                raise MogicError(f"glTF version {version!r:.20} is not supported; export glTF 2.0")
            if any(name in content.get("extensionsUsed", []) for name in _MESHOPT_EXTENSIONS):
                raise MogicError("meshopt compression is not supported; export the file without compression")
            document = Document(content)
            document._pack_resources(chunk, path.parent)
            return document

    def _pack_resources(self, chunk: bytes, directory: Path) -> None:
        offsets = []
        buffers = self.content.get("buffers", [])
        for index, buffer in enumerate(buffers):
            data = _read_uri(buffer.pop("uri"), directory) if "uri" in buffer or index else chunk
            if not 0 <= buffer["byteLength"] <= len(data):
                raise MogicError(f"buffer {index} is truncated: {len(data):,} of {buffer['byteLength']:,} bytes")
            offsets.append(self._append_bytes(data[: buffer["byteLength"]]))
        for index, view in enumerate(self.content.get("bufferViews", [])):
            start = view.get("byteOffset", 0)
            if not 0 <= start <= start + view["byteLength"] <= self.get_item("buffers", view["buffer"])["byteLength"]:
                raise MogicError(f"buffer view {index} is outside buffer {view['buffer']}")
            if view["buffer"]:
                view |= {"buffer": 0, "byteOffset": start + offsets[view["buffer"]]}
        del buffers[1:]
        for image in self.content.get("images", []):
            if not (uri := image.get("uri", "data:")).startswith("data:"):
                image["bufferView"] = self._add_view(_read_uri(image.pop("uri"), directory))
                image.setdefault("mimeType", mimetypes.guess_file_type(unquote(uri))[0] or "image/png")

    def copy(self) -> Document:
        """Return an independent copy."""
        return Document(copy.deepcopy(self.content), self._binary)

    def get_item(self, kind: str, index: int) -> JsonObject:
        """Return item `index` of the top-level list `kind`."""
        items: list[JsonObject] = self.content.get(kind, [])
        if type(index) is not int or not 0 <= index < len(items):
            raise MogicError(f"invalid glTF: {kind}[{index!r:.20}] does not exist; the list has {len(items)} items")
        return items[index]

    def add_item(self, kind: str, item: JsonObject) -> int:
        """Append `item` to the top-level list `kind`, and return the item's index."""
        self.content.setdefault(kind, []).append(item)
        return len(self.content[kind]) - 1

    def read_accessor(self, index: int, accessor_type: str) -> np.ndarray:
        """Decode accessor `index`, which must be of `accessor_type`, to finite floats with one row per element."""
        accessor = self.get_item("accessors", index)
        count = accessor["count"]
        if accessor["type"] != accessor_type:
            raise MogicError(f"accessor {index} has type {accessor['type']!r:.20}; expected {accessor_type}")
        if not 1 <= count <= _MAX_ACCESSOR_COUNT:
            raise MogicError(f"accessor {index} has {count:,} elements; the range is 1 to {_MAX_ACCESSOR_COUNT:,}")
        dtype = np.dtype(_DTYPES[accessor["componentType"]])
        width = int(np.prod(_SHAPES[accessor_type]))
        if "bufferView" in accessor:
            values = self._read_elements(accessor, dtype, count, width).astype(float)
        else:
            values = np.zeros((count, width))
        if sparse := accessor.get("sparse"):
            index_dtype = np.dtype(_DTYPES[sparse["indices"]["componentType"]])
            indices = self._read_elements(sparse["indices"], index_dtype, sparse["count"], 1)[:, 0]
            values[indices] = self._read_elements(sparse["values"], dtype, sparse["count"], width)
        if accessor.get("normalized") and dtype.kind != "f":
            values = (values / np.iinfo(dtype).max).clip(-1)
        if not np.isfinite(values).all():
            raise MogicError(f"accessor {index} contains NaN or infinity")
        return values.reshape(count, *_SHAPES[accessor_type])

    def _read_elements(self, reference: JsonObject, dtype: np.dtype, count: int, width: int) -> np.ndarray:
        view = self.get_item("bufferViews", reference["bufferView"])
        size = width * dtype.itemsize
        stride = view.get("byteStride", size)
        offset = reference.get("byteOffset", 0)
        if stride < size or offset < 0 or offset + stride * (count - 1) + size > view["byteLength"]:
            raise MogicError(f"{count:,} elements do not fit buffer view {reference['bufferView']}")
        offset += view.get("byteOffset", 0)
        return np.ndarray((count, width), dtype, self._binary, offset, (stride, dtype.itemsize)).copy()

    def add_accessor(self, array: np.ndarray, target: int | None = None) -> int:
        """Store `array`, one row per element, and return the accessor's index. Floats are stored as float32."""
        array = array.astype("<f4") if array.dtype.kind == "f" else array
        rows = array.reshape(len(array), -1)
        accessor = {
            "bufferView": self._add_view(array.tobytes(), target),
            "componentType": _COMPONENT_TYPES[array.dtype],
            "type": _ACCESSOR_TYPES[array.shape[1:]],
            "count": len(array),
            "min": rows.min(0).tolist(),
            "max": rows.max(0).tolist(),
        }
        return self.add_item("accessors", accessor)

    def replace_accessor(self, index: int, array: np.ndarray) -> None:
        """Store `array` in accessor `index`. The accessor's buffer view is reused unless another accessor shares it."""
        old_view = self.get_item("accessors", index).get("bufferView")
        accessors = self.content["accessors"]
        self.add_accessor(array)
        accessors[index] = accessors.pop()
        if old_view is not None and all(accessor.get("bufferView") != old_view for accessor in accessors):
            views = self.content["bufferViews"]
            views[old_view] = views.pop()
            accessors[index]["bufferView"] = old_view

    def _add_view(self, data: bytes, target: int | None = None) -> int:
        view = {"buffer": 0, "byteOffset": self._append_bytes(data), "byteLength": len(data)}
        return self.add_item("bufferViews", view | ({"target": target} if target else {}))

    def _append_bytes(self, data: bytes) -> int:
        if len(self._binary) + len(data) > MAX_FILE_BYTES:
            raise MogicError("the buffers and images total over 2 GiB, which is the limit")
        self._binary += bytes(-len(self._binary) % 4)
        self._binary += data
        return len(self._binary) - len(data)

    def write(self, path: Path) -> None:
        """Write one self-contained file: JSON with a data URI if `path` ends in `.gltf`, and binary glTF otherwise."""
        buffer = (self.content.get("buffers") or [{}])[0] | {"byteLength": len(self._binary)}
        if path.suffix.lower() == ".gltf":
            buffer["uri"] = "data:application/octet-stream;base64," + base64.b64encode(self._binary).decode()
        text = json.dumps(self.content | {"buffers": [buffer]}, separators=(",", ":")).encode()
        if "uri" in buffer:
            path.write_bytes(text)
            return
        chunks = {
            b"JSON": text + b" " * (-len(text) % 4),
            b"BIN\0": bytes(self._binary) + bytes(-len(self._binary) % 4),
        }
        body = b"".join(struct.pack("<I4s", len(chunk), kind) + chunk for kind, chunk in chunks.items())
        path.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body)


def _split_chunks(data: bytes) -> tuple[bytes, bytes]:
    """Return the JSON chunk and the binary chunk of a GLB file."""
    if len(data) < 20 or not data.startswith(b"glTF"):
        raise MogicError("the file does not start with a binary glTF header")
    version, length, text_length = struct.unpack_from("<III", data, 4)
    if version != 2:
        raise MogicError(f"binary glTF version {version} is not supported; export glTF 2.0")
    if length > len(data):
        raise MogicError(f"the file is truncated: {len(data):,} of {length:,} bytes")
    return data[20 : 20 + text_length], data[28 + text_length : length]


def _read_uri(uri: str, directory: Path) -> bytes:
    """Return the bytes of a data URI, or of a relative path that resolves inside `directory`."""
    if uri.startswith("data:"):
        return base64.b64decode(uri.partition(",")[2], validate=True)
    relative_path = Path(unquote(uri))
    is_relative = not urlsplit(uri).scheme and not relative_path.anchor
    if not is_relative or not (directory / relative_path).resolve().is_relative_to(directory.resolve()):
        raise MogicError(f"the URI {uri!r:.80} is outside the file's directory; export with all resources packed")
    with wrap_errors(f"cannot read the resource {uri!r:.80}", OSError):
        return read_file_bytes(directory / relative_path)

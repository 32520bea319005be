"""The binary FBX container: a tree of named records with typed properties.

Properties stay encoded until they are read, so a record that is not edited is written back byte for byte.
"""

import struct
import zlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mogic.errors import MogicError
from mogic.io.scene.asset import report_malformed

_MAGIC = b"Kaydara FBX Binary  \x00\x1a\x00"
_SCALAR_FORMATS = {"Z": "<b", "B": "<?", "C": "<B", "Y": "<h", "I": "<i", "L": "<q", "F": "<f", "D": "<d"}
_ARRAY_DTYPES = {"b": "u1", "c": "u1", "i": "<i4", "l": "<i8", "f": "<f4", "d": "<f8"}
_MAX_ARRAY_BYTES = 2**28
_MAX_RECORD_DEPTH = 32
_FOOTER_ID_BYTES = 16
_FOOTER_MAGIC = bytes.fromhex("f85a8c6adef5d97eece90ce3758f290b")


@dataclass(slots=True)
class Record:
    """A record with `property_count` properties encoded in `payload`. `terminated` says that a null record ends it."""

    name: str
    property_count: int = 0
    payload: bytes = b""
    children: list[Record] = field(default_factory=list)
    terminated: bool = False

    @staticmethod
    def create(name: str, types: str = "", *values: Any, children: list[Record] | None = None) -> Record:
        """Encode `values`, with one FBX type code in `types` for each."""
        payload = b"".join(_encode_property(code, value) for code, value in zip(types, values, strict=True))
        return Record(name, len(values), payload, children or [], children is not None)

    def copy(self) -> Record:
        """Return a copy of the tree that shares the immutable payloads."""
        children = [child.copy() for child in self.children]
        return Record(self.name, self.property_count, self.payload, children, self.terminated)

    def get_child(self, name: str) -> Record:
        """Return the first child called `name`, or a detached empty record if there is none."""
        return next((child for child in self.children if child.name == name), Record(name))

    def set_child(self, record: Record) -> None:
        """Replace the first child that has the name of `record`, or append `record`."""
        names = [child.name for child in self.children]
        index = names.index(record.name) if record.name in names else len(names)
        self.children[index : index + 1] = [record]

    def decode(self) -> list[Any]:
        """Return the properties as numbers, strings, bytes and arrays."""
        values: list[Any] = []
        offset = 0
        with report_malformed(f"FBX record {self.name!r:.40}", struct.error, zlib.error):
            for _ in range(self.property_count):
                value, offset = _decode_property(self.payload, offset)
                values.append(value)
        return values


@dataclass(frozen=True)
class Container:
    """A file's top-level records (the children of `root`), format `version` and footer identifier."""

    root: Record
    version: int
    footer_id: bytes

    @staticmethod
    def parse(data: bytes) -> Container:
        """Parse the bytes of a file.

        Raises:
            MogicError: `data` is ASCII FBX, older than FBX 7, truncated or malformed.
        """
        if not data.startswith(_MAGIC[:20]):
            if b"FBXHeaderExtension" in data[:4096]:
                raise MogicError("ASCII FBX is not supported; export binary FBX or GLB")
            raise MogicError("the file does not start with a binary FBX header")
        with report_malformed("FBX", struct.error):
            (version,) = struct.unpack_from("<I", data, len(_MAGIC))
            if version < 7000:
                raise MogicError(f"FBX version {version} is not supported; export FBX 2011 (7100) or later")
            root = Record("")
            end = _parse_children(data, len(_MAGIC) + 4, len(data), _get_header_format(version), root, 0)
        return Container(root, version, data[end : end + _FOOTER_ID_BYTES])

    def serialize(self) -> bytes:
        """Return the bytes of the file."""
        header = _get_header_format(self.version)
        output = bytearray(_MAGIC + struct.pack("<I", self.version))
        for record in self.root.children:
            _serialize_record(record, header, output)
        output += bytes(header.size) + self.footer_id
        output += bytes(16 - len(output) % 16)
        return bytes(output + struct.pack("<II", 0, self.version) + bytes(120) + _FOOTER_MAGIC)


def _get_header_format(version: int) -> struct.Struct:
    """Return the layout of a record's end offset, property count, payload length and name length."""
    return struct.Struct("<QQQB" if version >= 7500 else "<IIIB")


def _parse_children(data: bytes, offset: int, limit: int, header: struct.Struct, parent: Record, depth: int) -> int:
    """Parse the records in `data[offset:limit]` into `parent`, and return the offset after the last."""
    if depth > _MAX_RECORD_DEPTH:
        raise MogicError(f"FBX records are nested over {_MAX_RECORD_DEPTH} levels deep")
    while offset < limit:
        end, property_count, payload_length, name_length = header.unpack_from(data, offset)
        offset += header.size
        if end == 0:
            parent.terminated = True
            break
        payload_start = offset + name_length
        payload_end = payload_start + payload_length
        if not payload_end <= end <= limit:
            raise MogicError(f"the file is truncated or corrupt: the record at byte {offset:,} ends at byte {end:,}")
        record = Record(data[offset:payload_start].decode("latin-1"), property_count, data[payload_start:payload_end])
        _parse_children(data, payload_end, end, header, record, depth + 1)
        parent.children.append(record)
        offset = end
    return offset


def _serialize_record(record: Record, header: struct.Struct, output: bytearray) -> None:
    start = len(output)
    output += bytes(header.size) + record.name.encode("latin-1") + record.payload
    for child in record.children:
        _serialize_record(child, header, output)
    if record.terminated or record.children:
        output += bytes(header.size)
    header.pack_into(output, start, len(output), record.property_count, len(record.payload), len(record.name))


def _decode_property(payload: bytes, offset: int) -> tuple[Any, int]:
    code = chr(payload[offset])
    offset += 1
    if layout := _SCALAR_FORMATS.get(code):
        return struct.unpack_from(layout, payload, offset)[0], offset + struct.calcsize(layout)
    if code in "SR":
        end = offset + 4 + struct.unpack_from("<I", payload, offset)[0]
        data = payload[offset + 4 : end]
        return data.decode(errors="replace") if code == "S" else data, end
    dtype = np.dtype(_ARRAY_DTYPES[code])
    count, is_compressed, stored_length = struct.unpack_from("<III", payload, offset)
    if (byte_count := count * dtype.itemsize) > _MAX_ARRAY_BYTES:
        raise MogicError(f"an FBX array has {byte_count:,} bytes; the limit is {_MAX_ARRAY_BYTES:,}")
    end = offset + 12 + stored_length
    data = payload[offset + 12 : end]
    if is_compressed:
        data = zlib.decompressobj().decompress(data, byte_count + 1)
    return np.frombuffer(data, dtype, count), end


def _encode_property(code: str, value: Any) -> bytes:
    if layout := _SCALAR_FORMATS.get(code):
        return code.encode() + struct.pack(layout, value)
    if code in "SR":
        data = value.encode() if code == "S" else bytes(value)
        return code.encode() + struct.pack("<I", len(data)) + data
    data = zlib.compress(np.asarray(value, _ARRAY_DTYPES[code]).tobytes(), 1)
    return code.encode() + struct.pack("<III", len(value), 1, len(data)) + data

"""Restricted unpickling, and the limits of array files."""

import io
import os
import pickle
import subprocess
import sys
from collections import defaultdict
from zipfile import ZipFile

import joblib
import numpy as np
import pytest
from array_files import make_asymmetric_walk, save_arrays

from mogic import MogicError, Motion
from mogic.io.containers import read_arrays


class DirectoryCreator:
    """Creates a directory when it is unpickled without restriction."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("name", ["a.npz", "a.npy", "a.pkl", "a.joblib", "a.pt", "legacy.pt"])
def test_pickle_cannot_execute_code(tmp_path, name):
    path = tmp_path / name
    content = {"joints": DirectoryCreator(tmp_path / "created")}
    if name == "a.pt":
        with ZipFile(path, "w") as archive:
            archive.writestr("a/data.pkl", pickle.dumps(content))
    elif name == "a.joblib":
        joblib.dump(np.array([content]), path)
    else:
        save_arrays(path, content)
    with pytest.raises(MogicError, match=r"refers to \w+\.mkdir; only plain arrays"):
        Motion.load(path)
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("writer", ["pickle", "joblib", "joblib-zlib", "joblib-gzip"])
def test_pickled_arrays_round_trip(tmp_path, protocol, writer):
    values = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    expected = {"c": values, "fortran": np.asfortranarray(values), "permuted": values.transpose(1, 0, 2)}
    expected |= {"scalar": np.float32(2.5), "text": np.str_("walk"), "large": np.arange(50_000)}
    content = defaultdict(dict, {0: expected})
    if writer == "pickle":
        (tmp_path / "a.pkl").write_bytes(pickle.dumps(content, protocol))
    else:
        joblib.dump(content, tmp_path / "a.pkl", writer.partition("-")[2] or 0, protocol)
    np.testing.assert_equal(read_arrays(tmp_path / "a.pkl"), {f"0/{key}": value for key, value in expected.items()})


def test_tensors_are_read_without_importing_torch(tmp_path):
    import torch

    values = torch.arange(24.0).reshape(2, 3, 4)
    tensors = {"view": values[1, :, 1:].T, "base": values, "half": values.half(), "bfloat": values.bfloat16()}
    tensors |= {"integer": values.long(), "parameter": torch.nn.Parameter(values), "scalar": torch.tensor(3.0)}
    torch.save(tensors, tmp_path / "a.pt")
    torch.save(tensors, tmp_path / "legacy.pt", _use_new_zipfile_serialization=False)
    save_arrays(tmp_path / "a.npy", tensors)
    expected = {key: tensor.detach().float().numpy() for key, tensor in tensors.items()}
    for name in ("a.pt", "legacy.pt", "a.npy"):
        np.testing.assert_equal(read_arrays(tmp_path / name), expected)
    torch.save({"joints": torch.from_numpy(make_asymmetric_walk()[2]), "fps": 20}, tmp_path / "b.pt")
    script = "import sys, mogic; mogic.Motion.load(sys.argv[1]); assert not {'torch', 'joblib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script, tmp_path / "b.pt"], check=True)


@pytest.mark.parametrize("suffix", [".npy", ".npz"])
@pytest.mark.parametrize(
    ("shape", "message"),
    [((2_000_001, 22, 3), "2,000,001 frames; the limit is 2,000,000"), ((10**6, 1000, 3), "the limit is 2 GiB")],
)
def test_limits_are_checked_from_the_header(tmp_path, suffix, shape, message):
    """The file has no data, so reading past its header would report corruption."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
    (tmp_path / "a.npy").write_bytes(header.getvalue())
    with ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("joints.npy", header.getvalue())
    with pytest.raises(MogicError, match=message) as error:
        Motion.load(tmp_path / f"a{suffix}")
    assert "corrupt" not in str(error.value)


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".pkl", ".joblib"])
@pytest.mark.parametrize("retained_ratio", [0, 0.005, 0.5, 0.999])
def test_truncated_file_is_rejected(tmp_path, suffix, retained_ratio):
    path = tmp_path / f"a{suffix}"
    content = {"joints": make_asymmetric_walk()[2], "fps": 20}
    joblib.dump(content, path) if suffix == ".joblib" else save_arrays(path, content)
    path.write_bytes(path.read_bytes()[: int(retained_ratio * path.stat().st_size)])
    with pytest.raises(MogicError, match="the file is truncated, corrupt"):
        Motion.load(path)

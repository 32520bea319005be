"""Several processes, and runs that die. The processes are real, and talk over loopback."""

import os
import socket
import subprocess
import sys
import time

import pytest
import torch

from mogic import MoGIC, MogicError
from mogic.training import train

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's process limits and loopback device")
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}


@pytest.fixture(scope="module")
def settings(small_encoders):
    """Three steps in four leave the intention head unused, and the batch does not divide evenly."""
    sizes = {"autoencoder.steps": 3, "generator.steps": 10, "generator.batch": 7, "precision": "float32"}
    noises = {"autoencoder.latent_noise": 0.1, "generator.context_noise": 0.1}
    return small_encoders | sizes | noises | {"checkpoint_seconds": 0}


def command(dataset, directory, settings):
    options = [word for name, value in settings.items() for word in ("--set", f"{name}={value}")]
    return ["-m", "mogic", "train", str(dataset), "-o", str(directory), "--preset", "tiny", "--device", "cpu", *options]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def under_torchrun(arguments):
    launch = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1", "--master-port"]
    result = subprocess.run(
        [sys.executable, *launch, free_port(), *arguments], env=ONE_THREAD, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stderr


def weights(directory, stage):
    return torch.cat([tensor.ravel() for tensor in torch.load(directory / f"checkpoints/{stage}.pt")["model"].values()])


def test_two_processes_match_one_after_a_kill_and_resume(dataset, settings, tmp_path):
    pair = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    endless = [
        sys.executable,
        *command(dataset, tmp_path / "two", settings | {"generator.steps": 10**6, "generator.cooldown": 0}),
    ]
    first, second = (
        subprocess.Popen(
            endless, env=ONE_THREAD | pair | {"RANK": rank, "LOCAL_RANK": rank}, stderr=subprocess.PIPE, text=True
        )
        for rank in "01"
    )
    with first, second:
        while first.poll() is None and not (tmp_path / "two/model.safetensors").exists():
            time.sleep(0.005)
        second.kill()
        assert "lost another process" in first.communicate(timeout=120)[1]
    reached = torch.load(tmp_path / "two/checkpoints/generator.pt")["step"]
    settings = settings | {"generator.steps": reached + 9, "generator.cooldown": 0}
    assert f"Resuming the generator from its checkpoint at step {reached}" in under_torchrun(
        command(dataset, tmp_path / "two", settings)
    )

    for name, changes in (("one", {}), ("shorter", {"generator.steps": reached + 8, "autoencoder.steps": 2})):
        train(dataset, tmp_path / name, "tiny", settings=settings | changes, device="cpu", quiet=True)
    for stage in ("autoencoder", "generator"):
        two, one, shorter = (weights(tmp_path / name, stage) for name in ("two", "one", "shorter"))
        assert (two - one).norm() < 0.02 * (shorter - one).norm(), "they differ by far less than one step does"


def test_full_disk_keeps_the_last_checkpoint_and_reports_the_error(dataset, settings, tmp_path):
    import resource

    train(dataset, tmp_path, "tiny", settings=settings, device="cpu", quiet=True)
    before, usual = weights(tmp_path, "generator"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, usual[1]))
    try:
        with pytest.raises(MogicError, match=r"generator.pt; the checkpoint before it is kept: File too large"):
            train(dataset, tmp_path, "tiny", settings=settings | {"generator.steps": 20}, device="cpu", quiet=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert torch.equal(weights(tmp_path, "generator"), before) and MoGIC.from_pretrained(tmp_path)
    (tmp_path / "checkpoints/.partial-killed").mkdir()
    assert train(dataset, tmp_path, "tiny", settings=settings | {"generator.steps": 12}, device="cpu", quiet=True)
    assert not list(tmp_path.rglob(".partial-*"))

"""The stateless routes: what the server can do, and generation from a prompt to a file."""

import json
import tempfile
from pathlib import Path
from typing import Any, cast
from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from pydantic import Field

from mogic import io
from mogic.animation.hand_poses import HAND_POSES
from mogic.animation.humanoid import JOINT_NAMES
from mogic.constraints import parse_constraints
from mogic.files import slugify
from mogic.io.export import BONE_NAMES, ROOTS, UNITS
from mogic.registry import WriteArguments
from mogic.studio.errors import capture_warnings
from mogic.studio.exports import LIBRARY_FORMATS
from mogic.studio.schema import (
    MAX_VARIATIONS,
    Format,
    Prompt,
    Seed,
    StrictModel,
    ValidatedConstraints,
    create_id,
    create_seed,
)
from mogic.studio.security import MAX_UPLOAD_BYTES
from mogic.studio.services import ServicesDependency
from mogic.studio.uploads import SUFFIXES
from mogic.validation import MAX_SECONDS

API_VERSION = 1
_EXAMPLES = (
    "a person walks in a circle",
    "a person waves with the left hand",
    "a person runs and then jumps",
    "a person kicks with the right leg",
    "a person sneaks forward",
    "a person dances salsa",
    "a person swings a golf club",
    "a person crawls on hands and knees",
)
router = APIRouter(prefix="/api")


class GenerateFileRequest(StrictModel):
    """Keywords of `MoGIC.generate`, then the file's format, then keywords of `Motion.save`."""

    prompt: Prompt | None = None
    seconds: float | None = None
    seed: Seed | None = None
    loop: bool = False
    speed: float | None = None
    direction_degrees: float | None = None
    turn_degrees: float | None = None
    constraints: ValidatedConstraints = Field(default_factory=list)
    format: Format = ".glb"
    fps: float | None = None
    root: str = "hips"
    root_rotation: bool = False
    names: str | None = None
    unit: str | None = None


@router.get("/info")
def get_info(services: ServicesDependency, request: Request) -> dict[str, Any]:
    config = services.model.config
    return {
        "version": API_VERSION,
        "model": {
            "tasks": config.tasks,
            "controls": bool(config.transformer.controls),
            "attention": bool(config.transformer.experts),
            "fps": config.fps,
        },
        "review": request.app.state.has_dataset,
        "max_upload_bytes": MAX_UPLOAD_BYTES,
        "max_seconds": MAX_SECONDS,
        "max_variations": MAX_VARIATIONS,
        "examples": _EXAMPLES,
        "formats": list(dict.fromkeys((".glb", ".fbx", ".bvh", *io.WRITERS))),
        "library_formats": LIBRARY_FORMATS,
        "roots": ROOTS,
        "bone_names": list(BONE_NAMES),
        "units": list(UNITS),
        "hand_poses": HAND_POSES,
        "joints": JOINT_NAMES,
        "suffixes": SUFFIXES,
    }


@router.post("/generate")
def generate_file(services: ServicesDependency, body: GenerateFileRequest) -> Response:
    arguments = cast("WriteArguments", body.model_dump(include={"fps", "root", "root_rotation", "names", "unit"}))
    io.WriteOptions(**arguments)  # Raises for an invalid option before any sampling.
    seed = create_seed() if body.seed is None else body.seed
    with capture_warnings() as messages, tempfile.TemporaryDirectory() as directory:
        motion = services.model.generate(
            body.prompt,
            seconds=body.seconds,
            seed=seed,
            loop=body.loop,
            speed=body.speed,
            direction_degrees=body.direction_degrees,
            turn_degrees=body.turn_degrees,
            constraints=parse_constraints(body.constraints),
        )
        path = Path(directory, create_id(), slugify(body.prompt or "") + body.format)
        motion.save(path, **arguments)
        content = path.read_bytes()
    headers = {
        "Content-Disposition": f"attachment; filename*=utf-8''{quote(path.name)}",
        "X-Mogic-Seed": str(seed),
        "X-Mogic-Warnings": json.dumps(messages),
    }
    return Response(content, media_type="application/octet-stream", headers=headers)

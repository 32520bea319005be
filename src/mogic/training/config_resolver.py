"""Resolving a run's recipe from a preset, the user's changes, the data, and any model that it starts from."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

import torch

from mogic.data import Clip, Dataset
from mogic.data.augmentation.phrases import has_subject
from mogic.errors import MogicError
from mogic.files import StrPath, hash_files
from mogic.models.checkpoint import load_network
from mogic.models.config import Task
from mogic.models.image_encoder import ImageEncoder
from mogic.models.network import Network
from mogic.models.storage import WEIGHTS_FILE, find_model
from mogic.models.vocabulary import build_vocabulary
from mogic.runtime.hub import check_fingerprint, resolve_model_path
from mogic.training.captions import CaptionedClips
from mogic.training.presets import ABLATIONS, BASE_VISION, get_recipe
from mogic.training.settings import Recipe, apply_overrides

_FINE_TUNING_SETTINGS = ("model.sampling.", "model.transformer.dropout", "model.intention.dropout")


class TrainingConfigResolver:
    """`recipe` is known at once. `complete_recipe` adds what needs the captions and the encoders."""

    def __init__(
        self,
        data: Dataset,
        preset: str | None,
        ablations: Sequence[str],
        settings: Mapping[str, Any],
        start_from: StrPath | None,
        autoencoder_from: StrPath | None,
        legacy_settings: Mapping[str, Any],
    ) -> None:
        if start_from and autoencoder_from:
            raise MogicError("start from a whole model or from its autoencoder, not both")
        if unknown := [name for name in ablations if name not in ABLATIONS]:
            raise MogicError(f"there is no ablation {unknown[0]!r}; use one of {', '.join(ABLATIONS)}")
        changes = {key: value for name in ablations for key, value in ABLATIONS[name].items()} | dict(settings)
        self.data = data
        self._is_fine_tuning = bool(start_from)
        self._legacy_settings = {name: value for name, value in legacy_settings.items() if name not in changes}
        self._source: Network | None = None
        self.image_encoder: ImageEncoder | None = None
        recipe = get_recipe(preset or ("teach" if start_from else "base"))
        has_vision_settings = legacy_settings or any(name.startswith("model.vision.") for name in changes)
        if has_vision_settings and not start_from and preset in (None, "base"):
            recipe = apply_overrides(recipe, {"model.vision": BASE_VISION.model_dump()})
        if not start_from and (
            recipe.autoencoder is None
            or (asked := apply_overrides(recipe, changes)).generator.rehearsed
            or asked.distil
        ):
            raise MogicError("this recipe goes on from a trained model; name one with --from, such as --from bundled")
        if source := start_from or autoencoder_from:
            recipe = self._inherit_model(recipe, source, changes)
        self.recipe = apply_overrides(recipe, changes | {"model.convention": data.index.convention})

    def has_frames(self, clip: Clip) -> bool:
        return bool(self.recipe.generator.renderings or self.data.get_frame_indices(clip))

    def complete_recipe(self, recipe: Recipe, captioned: CaptionedClips, device: torch.device) -> Recipe:
        """The recipe with the parts, the vocabulary and the tasks that this run can train."""
        settings = recipe.generator
        model = recipe.model
        changes = dict[str, Any]()
        framed = (
            settings.video and settings.motion_weight and any(map(self.has_frames, self.data.clips("train", "All")))
        )
        if framed and model.vision:
            self.image_encoder = ImageEncoder(resolve_model_path(model.vision.encoder), device)
            encoder = self.image_encoder
            check_fingerprint("image", encoder.name, encoder.fingerprint, model.vision.fingerprint)
            changes = {
                "model.vision.encoder": encoder.name,
                "model.vision.width": encoder.width,
                "model.vision.fingerprint": encoder.fingerprint,
            }
        elif not self._is_fine_tuning:
            changes = {"model.vision": None}
        if model.intention and not self._is_fine_tuning:
            if settings.intention_weight or settings.caption_weight:
                texts = [text for clips in captioned.training for clip in clips for text in clip.captions]
                if settings.sentence_targets:
                    texts = [text for text in texts if has_subject(text)]
                texts += ["left right"] * 2
                changes["model.intention.vocabulary"] = build_vocabulary(texts, model.intention.words)
            else:
                changes["model.intention"] = None
        trained = {
            "text": settings.motion_weight,
            "video": self.image_encoder,
            "inbetween": settings.motion_weight,
            "intention": model.intention and settings.intention_weight,
            "caption": model.intention and settings.caption_weight,
        }
        changes["model.distilled"] = recipe.distil  # Any other training would leave a distilled head behind.
        has_head = model.intention is not None and "model.intention" not in changes
        if has_head and model.intention and not recipe.distil:
            is_retained = settings.rehearsed and model.intention.from_frames
            is_trained = self.image_encoder and settings.intention_weight
            changes["model.intention.from_frames"] = bool(is_retained or is_trained)
        for name, value in self._legacy_settings.items():
            if has_head or not name.startswith("model.intention."):
                changes[name] = value
        if recipe.distil:
            return apply_overrides(recipe, changes)
        kept = model.tasks if settings.rehearsed else ()
        if not (tasks := [task for task in get_args(Task) if trained[task] or task in kept]):
            raise MogicError("this recipe trains only the intention head, and the model has none")
        return apply_overrides(recipe, changes | {"model.tasks": tasks})

    def build_network(self, recipe: Recipe) -> Network:
        """The network as it is before the first step."""
        network = Network(recipe.model)
        if self._source and self._is_fine_tuning:
            weights = self._source.state_dict()
            # A distilled head starts as a copy of its teacher.
            network.load_state_dict({name: weights[name.replace("fast_head", "head")] for name in network.state_dict()})
        elif self._source:
            network.autoencoder.load_state_dict(self._source.autoencoder.state_dict())
        return network

    def _inherit_model(self, recipe: Recipe, source: StrPath, changes: Mapping[str, Any]) -> Recipe:
        directory = find_model(source)
        data = self.data
        self._source = load_network(Network, directory, torch.device("cpu"))
        config = self._source.config
        if data.fps != config.fps:
            raise MogicError(f"{source} works at {config.fps:g} fps; build the data set with --fps {config.fps:g}")
        if config.autoencoder.representation == "positions" and data.index.convention != config.convention:
            raise MogicError(f"{source} has {config.convention} features, and the data set {data.index.convention}")
        fixed = ("autoencoder.", "model." if self._is_fine_tuning else "model.autoencoder")
        if clash := [name for name in changes if name.startswith(fixed) and not name.startswith(_FINE_TUNING_SETTINGS)]:
            raise MogicError(f"{clash[0]} cannot be set, since that part comes from {source}")
        taken: dict[str, Any] = (
            {"model": config.model_dump()} if self._is_fine_tuning else {"model.autoencoder": config.autoencoder}
        )
        if not self._is_fine_tuning and config.autoencoder.representation == "positions":
            taken["model.transformer.goals"] = recipe.model.transformer.goals or recipe.model.transformer.controls
            taken["model.transformer.controls"] = False
        return apply_overrides(recipe, taken | {"autoencoder": None, "origin": hash_files(directory / WEIGHTS_FILE)})

"""Vision-language models that caption a clip's frames, behind a chat endpoint or in this process."""

import base64
import io
import os
import re
import time
import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol
from urllib.parse import urlsplit

from PIL import Image

from mogic.errors import MogicError, MogicWarning, wrap_errors
from mogic.extras import require_extra

if TYPE_CHECKING:
    from openai.types.chat import ChatCompletion, ChatCompletionContentPartParam

KEY_VARIABLE = "MOGIC_API_KEY"
_MAX_CAPTION_TOKENS = 400
_MAX_COMPLETION_TOKENS = 4096
"""Includes a reasoning model's hidden tokens."""
_TIMEOUT_SECONDS = 180
_BACKOFF_SECONDS = (2, 4, 8, 16, 32, 60, 60)
"""The pauses after each round of the client's own retries, which last under 2 s without a Retry-After header."""
_IMAGE_LIMIT_ERROR = re.compile(r"(?:at most|too many|maximum|more than|up to|limit).{0,40}\bimage", re.IGNORECASE)
_APOLOGY = re.compile(
    r"(?:sorry\b|unfortunately\b|as an ai\b|i(?:.m| am) (?:\w+ )?(?:sorry|unable)|i (?:can.?n?o?t|apolog))"
)


class ClipRejectedError(MogicError):
    """The model gave no usable caption for one clip, but may for others."""


class Captioner(Protocol):
    def generate_caption(self, frames: Sequence[bytes], instruction: str) -> str:
        """Return the reply to `instruction` about the JPEG `frames`. It may be empty."""


def clean_reply(text: str) -> str:
    """Return the reply `text` as one line without reasoning. Raise `ClipRejectedError` if it is an apology."""
    text = text.rpartition("</think>")[2].partition("<think>")[0]
    caption = " ".join("".join(character if character.isprintable() else " " for character in text).split())
    if _APOLOGY.match(caption.lower()):
        raise ClipRejectedError(f"the model declined: {caption:.100}")
    return caption


class EndpointCaptioner:
    """An OpenAI-compatible chat endpoint. Rate limits and server errors are retried; redirects are not followed.

    Args:
        endpoint: the base URL.
        model: the endpoint's name for the model.
        key_variable: the environment variable with the API key. The client's own variables are not sent.
    """

    def __init__(self, endpoint: str, model: str, key_variable: str = KEY_VARIABLE) -> None:
        with wrap_errors("the endpoint is not a URL", ValueError):
            url = urlsplit(endpoint)
            is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
        if not is_valid or "@" in url.netloc or url.query:
            raise MogicError(f"give the endpoint as http(s)://host/path, and any key in the variable {key_variable}")
        self._key = os.environ.get(key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise MogicError(f"the key in {key_variable} has characters that are not printable ASCII")
        with require_extra("annotate", "a chat endpoint"):
            import openai
        self._base_url = endpoint.rstrip("/").removesuffix("/chat/completions")
        self._model = model
        self._key_variable = key_variable
        self._uses_legacy_token_limit = False
        self._max_images: int | None = None
        omitted_headers = ["OpenAI-Organization", "OpenAI-Project", *([] if self._key else ["Authorization"])]
        self._headers = dict.fromkeys(omitted_headers, openai.omit)
        self._client = openai.OpenAI(
            base_url=self._base_url,
            api_key=self._key or "unused",
            timeout=openai.Timeout(_TIMEOUT_SECONDS, connect=10),
            http_client=openai.DefaultHttpxClient(follow_redirects=False),
        )

    def generate_caption(self, frames: Sequence[bytes], instruction: str) -> str:
        """Return the reply to `instruction` about the JPEG `frames`.

        Raises:
            ClipRejectedError: the request was rejected, or the reply was truncated, filtered or a refusal.
            MogicError: the endpoint is unreachable or unusable for any clip.
        """
        import openai

        delays = iter(_BACKOFF_SECONDS)
        while True:
            uses_legacy_token_limit = self._uses_legacy_token_limit
            count = min(len(frames), self._max_images or len(frames))
            selected_frames = [frames[index * len(frames) // count] for index in range(count)]
            try:
                completion = self._send_request(selected_frames, instruction, uses_legacy_token_limit)
                if not (error_body := getattr(completion, "error", None)):
                    return self._parse_completion(completion)
                # Gateways such as OpenRouter report an upstream failure in the body of a 200 response.
                code = error_body.get("code") if isinstance(error_body, dict) else None
                status = code if isinstance(code, int) else 502
                detail = str(error_body)
            except openai.APIStatusError as error:
                status = error.status_code
                detail = error.response.text
            except openai.APIError as error:
                cause = self._redact_key(str(error.__cause__ or error))
                raise MogicError(f"cannot reach {self._base_url}: {cause}") from None
            message = f"{self._base_url} answered {status}: {' '.join(self._redact_key(detail).split()):.200}"
            if status in (400, 413, 422):
                if "max_completion_tokens" in detail and not uses_legacy_token_limit:
                    self._uses_legacy_token_limit = True
                elif count > 1 and _IMAGE_LIMIT_ERROR.search(detail):
                    self._max_images = count - 1
                    warnings.warn(
                        f"{self._base_url} limits the images in a request; sending evenly spaced frames of each clip",
                        MogicWarning,
                        stacklevel=2,
                    )
                else:
                    raise ClipRejectedError(message)
            elif (status in (408, 429) or status >= 500) and "insufficient_quota" not in detail:
                if (delay := next(delays, None)) is None:
                    raise MogicError(message)
                time.sleep(delay)
            else:
                raise MogicError(message + (f"; set the key in {self._key_variable}" if status in (401, 403) else ""))

    def _send_request(self, frames: Sequence[bytes], instruction: str, uses_legacy_token_limit: bool) -> ChatCompletion:
        import openai

        content: list[ChatCompletionContentPartParam] = [
            {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{base64.b64encode(frame).decode()}"}}
            for frame in frames
        ]
        with wrap_errors(f"{self._base_url} did not answer like a chat endpoint", ValueError):
            return self._client.chat.completions.create(
                model=self._model,
                messages=[{"role": "user", "content": [*content, {"type": "text", "text": instruction}]}],
                max_completion_tokens=openai.omit if uses_legacy_token_limit else _MAX_COMPLETION_TOKENS,
                max_tokens=_MAX_CAPTION_TOKENS if uses_legacy_token_limit else openai.omit,
                extra_headers=self._headers,
            )

    def _parse_completion(self, completion: ChatCompletion) -> str:
        with wrap_errors(f"{self._base_url} did not answer like a chat endpoint", AttributeError, TypeError):
            if len(completion.choices) == 0:
                return ""
            choice = completion.choices[0]
            content: Any = choice.message.content or ""  # Some servers send a list of parts.
            parts = content if isinstance(content, list) else [{"type": "text", "text": content}]
            refusal = choice.message.refusal or "".join(part.get("refusal") or "" for part in parts)
            text = " ".join(part.get("text") or "" for part in parts if part.get("type") == "text")
        if refusal:
            raise ClipRejectedError(f"the model declined: {self._redact_key(str(refusal)):.100}")
        if str(choice.finish_reason) in ("length", "content_filter", "error"):
            raise ClipRejectedError(f"the reply is incomplete (finish_reason is {choice.finish_reason!r})")
        return self._redact_key(text) if len(self._key) > 7 else text

    def _redact_key(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key else text


class LocalCaptioner:
    """An image-text-to-text `model` of transformers, loaded onto `device` for the first clip."""

    def __init__(self, model: str, device: str | None) -> None:
        self._model = model
        self._device = device

    def generate_caption(self, frames: Sequence[bytes], instruction: str) -> str:
        """Return the reply to `instruction` about the JPEG `frames`. Raise `ClipRejectedError` if it is truncated."""
        processor, network = self._components
        content: list[dict[str, Any]] = [{"type": "image", "image": Image.open(io.BytesIO(frame))} for frame in frames]
        messages = [{"role": "user", "content": [*content, {"type": "text", "text": instruction}]}]
        inputs = processor.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
        ).to(network.device, dtype=network.dtype)
        token_ids = network.generate(**inputs, max_new_tokens=_MAX_CAPTION_TOKENS, do_sample=False)
        if len(reply_ids := token_ids[0, inputs["input_ids"].shape[1] :]) >= _MAX_CAPTION_TOKENS:
            raise ClipRejectedError(f"the reply is incomplete after {_MAX_CAPTION_TOKENS} tokens")
        return str(processor.decode(reply_ids, skip_special_tokens=True))

    @cached_property
    def _components(self) -> tuple[Any, Any]:
        with require_extra("annotate", "a local vision-language model"):
            import transformers

            from mogic.runtime.devices import select_device
        from mogic.runtime.hub import suppress_loading_logs

        device = select_device(self._device)
        with suppress_loading_logs(), wrap_errors(f"cannot load the vision-language model {self._model!r}", Exception):
            processor = transformers.AutoProcessor.from_pretrained(self._model, trust_remote_code=False)
            network: Any = transformers.AutoModelForImageTextToText.from_pretrained(
                self._model, trust_remote_code=False, dtype="float32" if device.type == "cpu" else "auto"
            )
        if hasattr(processor.image_processor, "do_image_splitting"):  # Tiling a small frame costs 17 times the compute.
            processor.image_processor.do_image_splitting = False
        return processor, network.to(device).eval()

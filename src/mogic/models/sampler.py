"""Iterative unmasking with classifier-free guidance: the one sampler. Tasks differ in mask and conditions.

The arithmetic here works on numpy arrays and on torch tensors alike, so a GPU can record all rounds as one CUDA graph.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from mogic.models.backend import Array, ProgramRunner, SamplerInputs, UnmaskingSchedule
from mogic.models.config import SamplingConfig

KNOWN = -1
PADDING = -2
_NOISE_FOR_THREADS = 400_000
_threads = ThreadPoolExecutor(4)


def draw_unmasking_schedule(
    masks: Sequence[np.ndarray], rngs: Sequence[np.random.Generator], latent: int, sampling: SamplingConfig
) -> UnmaskingSchedule:
    """Draw each item's order and noise from its own generator. `masks[i]` is true on the tokens to generate."""
    draws = sampling.steps if sampling.solver == "sde" else 1
    longest = max(map(len, masks))
    rounds = np.full((len(masks), longest), PADDING)
    noise = np.zeros((draws, len(masks), longest, latent), np.float32)

    def draw_item(item: int) -> None:
        mask = masks[item]
        rng = rngs[item]
        order = rng.permutation(np.flatnonzero(mask))
        rounds[item, : len(mask)] = KNOWN
        rounds[item, order] = np.searchsorted(
            _count_unmasked_tokens(len(order), sampling), np.arange(len(order)), "right"
        )
        noise[:, item, : len(mask)] = rng.standard_normal((draws, len(mask), latent), np.float32)

    # On one thread, a large model's noise would take a fifth of a GPU's whole time.
    list((_threads.map if noise.size > _NOISE_FOR_THREADS else map)(draw_item, range(len(masks))))
    noise[0] *= sampling.temperature
    token_indices = [np.flatnonzero(rounds == current) for current in range(rounds.max() + 1)]
    return UnmaskingSchedule(rounds, noise, token_indices, get_solver_times(sampling.steps))


def _count_unmasked_tokens(tokens: int, sampling: SamplingConfig) -> np.ndarray:
    """Return the unmasked token count after each round: a cosine schedule with at least one token a round."""
    round_numbers = np.arange(1, sampling.rounds + 1)
    ratios = 1 - np.cos(np.pi / 2 * round_numbers / sampling.rounds)
    if sampling.single_token_first_round and sampling.rounds > 1:
        ratios[0] = 0
    return np.maximum(np.rint(tokens * ratios), round_numbers)


def run_unmasking_rounds(
    run_program: ProgramRunner,
    sampling: SamplingConfig,
    inputs: SamplerInputs,
    latents: Array,
    schedule: UnmaskingSchedule,
) -> Array:
    """Fill in, in place, the tokens of the contiguous `latents` (B, N, latent) that `schedule` reveals.

    The head treats tokens independently, so each round denoises only the tokens that it keeps. That gives the same
    result as denoising all masked tokens and masking most again. Nothing here synchronises with a device.
    """
    head = "fast_head" if sampling.distilled else "head"
    latent_width = latents.shape[-1]
    noise = schedule.noise.reshape(len(schedule.noise), -1, latent_width)
    pace_mask = (inputs.text_lengths > 0) & sampling.keep_pace
    context = run_program(
        "context" if sampling.guidance == 1 else "guided_context", *inputs, schedule.rounds != PADDING, pace_mask
    )
    (time_terms,) = run_program(f"{head}_time", schedule.times)

    def compute_velocity(condition_terms: Array, x: Array, step: int) -> Array:
        (velocities,) = run_program(f"{head}_velocity", x, condition_terms, time_terms[step])
        return apply_guidance(velocities, sampling)

    for current, tokens in enumerate(schedule.token_indices):
        (z,) = run_program("transformer", latents, schedule.rounds >= current, tokens, *context)
        velocity = partial(compute_velocity, *run_program(f"{head}_condition", z))
        latents.reshape(-1, latent_width)[tokens] = integrate_flow(velocity, noise[:, tokens], sampling.steps)
    return latents


def apply_guidance(velocities: Array, sampling: SamplingConfig) -> Array:
    """Classifier-free guidance: `velocities` (branches, K, latent), the conditional branch first, to (K, latent)."""
    if len(velocities) == 1:
        return velocities[0]
    guidance_term = (sampling.guidance - 1) * (velocities[0] - velocities[1])
    if sampling.guidance_limit is not None:
        magnitudes = (guidance_term * guidance_term).mean(-1)[:, None] ** 0.5
        guidance_term = guidance_term / (magnitudes / sampling.guidance_limit).clip(min=1)
    return velocities[0] + guidance_term


def get_solver_times(steps: int) -> np.ndarray:
    """Return the times (steps,) at which `integrate_flow` evaluates the velocity."""
    return 1 - np.arange(steps, dtype=np.float32) / steps


def integrate_flow(velocity: Callable[[Array, int], Array], noise: Array, steps: int) -> Array:
    """Equation 5: integrate `velocity(x, step)` from the noise `noise[0]` (K, latent) back to data, by Euler steps.

    With only that one draw this is the probability-flow ODE. With a draw for each step it is the reverse-time SDE
    with diffusion coefficient t, whose last step adds no noise.
    """
    x = noise[0]
    size = 1 / steps
    for step in range(steps):
        time = 1 - step / steps
        drift = velocity(x, step)
        if step + 1 < len(noise):
            implied_noise = x + (1 - time) * drift  # The score is -implied_noise / t.
            x = x - size * implied_noise / 2 + (time * size) ** 0.5 * noise[step + 1]
        x = x - size * drift
    return x

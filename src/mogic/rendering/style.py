"""Camera angles, colours and floor settings of a rendering."""

from dataclasses import dataclass

import numpy as np

Colour = tuple[float, float, float]


@dataclass(frozen=True)
class RenderStyle:
    """Previews use the defaults. Angles are in degrees; azimuth 0 views the first frame's body from the front."""

    azimuth: float = 30
    elevation: float = 17
    left: Colour = (240, 135, 50)
    right: Colour = (60, 130, 220)
    trunk: Colour = (200, 198, 205)
    sky: Colour = (244, 246, 250)
    tile_metres: float = 0.5
    tile_contrast: float = 0.035
    trail: bool = True

    @staticmethod
    def random(rng: np.random.Generator) -> RenderStyle:
        """Sample a training style from `rng`. Half of the samples have near-default colours."""
        default = RenderStyle()
        colour_deviation = 15 if rng.random() < 0.5 else 110

        def perturb_colour(colour: Colour) -> Colour:
            red, green, blue = np.clip(rng.normal(colour, colour_deviation), 25, 255).tolist()
            return red, green, blue

        return RenderStyle(
            azimuth=rng.normal(0, 70),
            elevation=rng.uniform(4, 35),
            left=perturb_colour(default.left),
            right=perturb_colour(default.right),
            trunk=perturb_colour(default.trunk),
            sky=perturb_colour(default.sky),
            tile_metres=rng.uniform(0.3, 1.2),
            tile_contrast=rng.uniform(0, 0.1),
            trail=rng.random() < 0.3,
        )

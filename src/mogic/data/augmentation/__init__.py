"""Synthetic training examples: computed captions and composed motion."""

DESCRIBED_SOURCE = "described"
COMPOSED_SOURCE = "composed"
JOINED_SOURCE = "joined"
EXTENDED_SOURCE = "extended"
LAYERED_SOURCE = "layered"

"""One person's 2D keypoints from a video or photos, and a preview that compares a motion with that footage."""

from mogic.tracking.comparison import write_comparison
from mogic.tracking.reading import track_images, track_video
from mogic.tracking.track import PoseTrack

__all__ = ["PoseTrack", "track_images", "track_video", "write_comparison"]

"""Following one person through footage with other people, absences and cuts."""

from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from mogic.representations.keypoints import HIP_KEYPOINTS, KNEE_KEYPOINTS, SHOULDER_KEYPOINTS, TORSO_KEYPOINTS
from mogic.tracking.landmarker import Box, Detection, Landmarker

_BOX_MARGIN = 1.7
"""The side of the tracked box, as a ratio of the person's size."""
_SCAN_INTERVAL_SECONDS = 0.19
_THOROUGH_SCAN_INTERVAL = 10
_BYSTANDER_SCAN_INTERVAL_SECONDS = 2.0
"""How often other people are recorded while the person is tracked."""
_DUPLICATE_DISTANCE = 0.15
_MAX_SIZE_CHANGE = 1.04
"""Of the tracked box, per frame. MediaPipe's region is relative to that box, so a faster change feeds back."""
_MAX_SPEED = 3.0
"""Of a person in the image, in body sizes per second."""
_MAX_APPEARANCE_DISTANCE = 0.22
_APPEARANCE_MARGIN = 0.04
_APPEARANCE_FRAME_COUNT = 30
_APPEARANCE_NOISE = 0.1
_MAX_REMEMBERED_PEOPLE = 16
_MIN_TORSO_VISIBILITY = 0.5


def list_people(landmarker: Landmarker, image: Image.Image, is_thorough: bool = True) -> list[Detection]:
    """Return the people in `image` from left to right. Each is confirmed in a close crop, to reject false detections.

    With `is_thorough`, smaller tiles are searched if nobody is found. That takes several times as long.
    """
    people = _scan_image(landmarker, image)
    if is_thorough and not people:
        people = _detect_in_boxes(landmarker, image, _list_tiles(image.size, 0.6 * min(image.size)))
    confirmed = _remove_duplicates([one for person in people if (one := _confirm_person(landmarker, image, person))])
    return sorted(confirmed, key=lambda person: person.center[0])


def select_person(people: list[Detection], person: int | None) -> int | None:
    """Return the index of number `person`, counted from 1, or by default of the largest. None if there are too few."""
    if len(people) < (person or 1):
        return None
    return person - 1 if person else int(np.argmax([one.size * one.visibilities.mean() ** 0.5 for one in people]))


@dataclass
class PersonFollower:
    """Finds one person in consecutive frames.

    Attributes:
        person: the person's number from the left, in the first frame that shows that many. None is the largest person
            in the first frame that shows any.
        person_count: the most people that one scan found until the person was selected.
        selected_number: the person's number from the left, once selected.
    """

    landmarker: Landmarker
    person: int | None
    person_count: int = 0
    selected_number: int | None = None
    _appearance: np.ndarray | None = None
    _appearance_count: int = 1
    _other_appearances: list[np.ndarray] = field(default_factory=list)
    _previous: Detection | None = None
    _previous_time: float = 0
    _size: float = 0
    _is_tracking: bool = False
    _scan_time: float = -np.inf
    _scan_count: int = 0

    def start_shot(self) -> None:
        """Forget the person's position, after a cut."""
        self._previous = None
        self._is_tracking = False
        self._scan_time = -np.inf
        self._scan_count = 0

    def find_person(self, image: Image.Image, time: float) -> Detection | None:
        """Return the person in `image`, which is displayed at `time` seconds, or None if that person is not found."""
        detection = self._follow_person(image, time) if self._is_tracking else None
        if detection is None and (self._is_tracking or time - self._scan_time >= _SCAN_INTERVAL_SECONDS):
            detection = self._reacquire_person(image, time)
        elif detection is not None and time - self._scan_time >= _BYSTANDER_SCAN_INTERVAL_SECONDS:
            self._scan_time = time
            self._remember_others(image, self.landmarker.detect_people(image, (0, 0, *image.size)), detection)
        self._is_tracking = detection is not None
        if detection is not None:
            self._previous = detection
            self._previous_time = time
            self._size = min(max(detection.size, self._size / _MAX_SIZE_CHANGE), self._size * _MAX_SIZE_CHANGE)
        return detection

    def _follow_person(self, image: Image.Image, time: float) -> Detection | None:
        assert self._previous is not None and self._appearance is not None
        detection = self.landmarker.follow_person(image, _compute_box(self._previous, self._size))
        if detection is None or not _is_in_image(detection, image) or not self._is_reachable(detection, time):
            return None
        appearance = _measure_appearance(image, detection)
        if self._resembles_another(appearance):
            return None
        self._appearance_count += 1
        self._appearance += (appearance - self._appearance) / min(self._appearance_count, _APPEARANCE_FRAME_COUNT)
        return detection

    def _reacquire_person(self, image: Image.Image, time: float) -> Detection | None:
        """Scan `image` for the person, and restart MediaPipe's tracking there."""
        is_thorough = self._scan_count % _THOROUGH_SCAN_INTERVAL == 0
        self._scan_time = time
        self._scan_count += 1
        if self._appearance is None:
            people = list_people(self.landmarker, image, is_thorough)
            self.person_count = max(self.person_count, len(people))
            if (index := select_person(people, self.person)) is None:
                return None
            self.selected_number = index + 1
            detection: Detection | None = people[index]
            self._appearance = _measure_appearance(image, people[index])
        elif self._previous is None:
            people = list_people(self.landmarker, image, is_thorough)
            detection = self._identify_person(image, people, time)
        else:
            people = _detect_in_boxes(self.landmarker, image, [_compute_box(self._previous, self._size)])
            if (detection := self._identify_person(image, people, time)) is None:
                people = _scan_image(self.landmarker, image)
                detection = self._identify_person(image, people, time)
        if detection is None:
            return None
        self._remember_others(image, people, detection)
        self._size = detection.size
        return _confirm_person(self.landmarker, image, detection) or detection

    def _identify_person(self, image: Image.Image, people: list[Detection], time: float) -> Detection | None:
        """Return the one of `people` whose clothes and position match the followed person's best, if any does."""
        assert self._appearance is not None
        matches = []
        for detection in people:
            appearance = _measure_appearance(image, detection)
            distance = _compare_appearances(appearance, self._appearance)
            # A cut may change the lighting, so the only person of the footage need not match.
            is_alone = self._previous is None and len(people) == 1 and not self._other_appearances
            is_similar = distance < _MAX_APPEARANCE_DISTANCE and not self._resembles_another(appearance)
            if (is_similar or is_alone) and self._is_reachable(detection, time):
                offset = 0 if self._previous is None else np.linalg.norm(detection.center - self._previous.center)
                matches.append((distance + _APPEARANCE_MARGIN * min(offset / self._size, 2), detection))
        return min(matches, key=lambda match: match[0])[1] if matches else None

    def _is_reachable(self, detection: Detection, time: float) -> bool:
        if self._previous is None:
            return True
        distance = np.linalg.norm(detection.center - self._previous.center) / self._size
        return bool(distance < 0.3 + _MAX_SPEED * (time - self._previous_time))

    def _resembles_another(self, appearance: np.ndarray) -> bool:
        assert self._appearance is not None
        distance = _compare_appearances(appearance, self._appearance)
        distances = [_compare_appearances(appearance, other) for other in self._other_appearances]
        return distance > max(_APPEARANCE_NOISE, min(distances, default=np.inf) + _APPEARANCE_MARGIN)

    def _remember_others(self, image: Image.Image, people: list[Detection], followed: Detection) -> None:
        self._other_appearances += [
            _measure_appearance(image, detection)
            for detection in people
            if np.linalg.norm(detection.center - followed.center) > 2 * _DUPLICATE_DISTANCE * followed.size
        ]
        del self._other_appearances[:-_MAX_REMEMBERED_PEOPLE]


def _compute_box(detection: Detection, size: float) -> Box:
    """Return the square around `detection` for a person of `size` pixels."""
    x, y = detection.center
    radius = _BOX_MARGIN * size / 2
    return x - radius, y - radius, x + radius, y + radius


def _scan_image(landmarker: Landmarker, image: Image.Image) -> list[Detection]:
    """Return the people in `image`. Tiles are searched too, since the detector misses small ones."""
    return _detect_in_boxes(landmarker, image, [(0, 0, *image.size), *_list_tiles(image.size, min(image.size))])


def _list_tiles(image_size: tuple[int, int], side: float) -> list[Box]:
    """Return squares of `side` pixels that cover the image, and overlap by at least a third."""
    if side > 0.9 * max(image_size):
        return []
    lefts, tops = (
        np.linspace(0, length - side, min(6, 1 + int(np.ceil(1.5 * (length - side) / side)))) for length in image_size
    )
    return [(left, top, left + side, top + side) for top in tops for left in lefts]


def _detect_in_boxes(landmarker: Landmarker, image: Image.Image, boxes: list[Box]) -> list[Detection]:
    detections = [detection for box in boxes for detection in landmarker.detect_people(image, box)]
    return _remove_duplicates([detection for detection in detections if _is_in_image(detection, image)])


def _confirm_person(landmarker: Landmarker, image: Image.Image, detection: Detection) -> Detection | None:
    """Restart tracking at `detection`. Return the result of two iterations, unless it has moved off the detection."""
    landmarker.reset_tracking()
    box = _compute_box(detection, detection.size)
    refined = landmarker.follow_person(image, box) and landmarker.follow_person(image, box)
    return refined if refined and _is_duplicate(refined, detection) and _is_in_image(refined, image) else None


def _remove_duplicates(detections: list[Detection]) -> list[Detection]:
    """Keep the most visible of several detections of one person."""
    people: list[Detection] = []
    for detection in sorted(detections, key=lambda one: -one.visibilities.sum()):
        if not any(_is_duplicate(detection, other) for other in people):
            people.append(detection)
    return people


def _is_duplicate(first: Detection, second: Detection) -> bool:
    offsets = [(first.pixels - second.pixels)[TORSO_KEYPOINTS].mean(0), first.center - second.center]
    return bool(np.linalg.norm(offsets, axis=1).min() < _DUPLICATE_DISTANCE * max(first.size, second.size))


def _is_in_image(detection: Detection, image: Image.Image) -> bool:
    """Return whether at least two of the shoulders and hips are visible inside `image`."""
    is_inside = ((detection.pixels >= 0) & (detection.pixels <= image.size)).all(1)
    return bool((is_inside & (detection.visibilities > _MIN_TORSO_VISIBILITY))[TORSO_KEYPOINTS].sum() >= 2)


def _measure_appearance(image: Image.Image, detection: Detection) -> np.ndarray:
    """Return the median colours (3, 3) from 0 to 1 of the chest, the abdomen and the thighs."""
    shoulders, hips, knees = (detection.pixels[pair] for pair in (SHOULDER_KEYPOINTS, HIP_KEYPOINTS, KNEE_KEYPOINTS))
    ratios = np.linspace(0.05, 0.45, 5)[:, None, None]
    across = np.linspace([0.8, 0.2], [0.2, 0.8], 4)
    regions = [across @ (shoulders + (ratios + start) * (hips - shoulders)) for start in (0.05, 0.5)]
    regions.append(hips + ratios * (knees - hips))
    limit = np.array(image.size) - 1
    colours = [
        np.median([image.getpixel((x, y)) for x, y in region.reshape(-1, 2).clip(0, limit).astype(int).tolist()], 0)
        for region in regions
    ]
    return np.array(colours) / 255


def _compare_appearances(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.abs(first - second).mean())

"""The tokens that providers charge for attachments. Where a measure is unknown, a large one is assumed."""

from math import ceil

from muntin.core.messages import Media
from muntin.tokens.profiles import Profile

_UNKNOWN_PIXELS = (2048, 768)
_UNKNOWN_SECONDS = 60
_UNKNOWN_PAGES = 3
_PER_SECOND = {"audio": 32, "video": 300}
_PER_PAGE = {"gemini": 560, "claude": 2000}


def media_tokens(media: Media, profile: Profile) -> int:
    if media.kind == "image":
        return _image_tokens(media, profile)
    if media.kind == "file":
        return (media.pages or _UNKNOWN_PAGES) * _PER_PAGE.get(profile.family, 1500)
    return ceil((media.seconds or _UNKNOWN_SECONDS) * _PER_SECOND[media.kind])


def _image_tokens(image: Media, profile: Profile) -> int:
    width, height = (max(1, side) for side in image.pixels or _UNKNOWN_PIXELS)
    if profile.family == "claude":
        return min(ceil(width / 28) * ceil(height / 28), 4784 if profile.caution > 1.5 else 1568)
    if profile.family == "gemini":
        return 258 * min(ceil(width / 768) * ceil(height / 768), 16)
    if image.low_detail:
        return 85
    scale = min(1, 2048 / max(width, height), 768 / min(width, height))
    return 85 + 170 * ceil(width * scale / 512) * ceil(height * scale / 512)

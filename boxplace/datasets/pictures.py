"""Opens a source's picture files."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image, UnidentifiedImageError

from boxplace.errors import BadFrameError, raise_if_outage

MAX_PICTURE_PX = 70_000_000
TOO_MANY_PIXELS = f"larger than the limit of {MAX_PICTURE_PX // 10**6} megapixels"

# Pillow warns only above our own limit.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@contextmanager
def opened_picture(path: Path, what: str = "image", size_px: tuple[int, int] | None = None) -> Iterator[Image.Image]:
    """Its size is checked before any pixel is decoded."""
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PICTURE_PX:
                raise Image.DecompressionBombError
            if size_px and image.size != size_px:
                raise BadFrameError(f"{path}: its size is {image.size}, but the tables say {size_px}")
            yield image
    except Image.DecompressionBombError:
        raise BadFrameError(f"{path}: {TOO_MANY_PIXELS}") from None
    except UnidentifiedImageError:
        raise BadFrameError(f"{path}: unreadable {what} (not a known picture format)") from None
    except (OSError, SyntaxError, ValueError) as error:  # The last two are Pillow's for a damaged PNG.
        raise_if_outage(error, path)
        raise BadFrameError(f"{path}: unreadable {what} ({getattr(error, 'strerror', None) or error})") from None

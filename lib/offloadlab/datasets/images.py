"""Image files as a model's input: size, channel order and layout."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from offloadlab.base.errors import InputError
from offloadlab.ir import Array, Value

if TYPE_CHECKING:
    from PIL import Image

RESIZINGS = ("stretch", "crop", "none")
CHANNEL_ORDERS = ("RGB", "BGR")

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def layout_of(value: Value, stated: str | None) -> str:
    """Where the input has its channels. Without a stated layout, only one reading may fit."""
    shape = value.shape
    if len(shape) == 4 and shape[0] != 1:
        raise InputError(f"{value!r} takes {shape[0]} images at once. Bind that axis to 1 with shapes=.")
    if len(shape) == 3 and shape[0] == 1 and stated is None:
        return "NCHW"
    depths = {"NHWC": shape[-1], "NCHW": shape[-3]} if len(shape) in (3, 4) else {}
    fitting = [layout for layout, depth in depths.items() if depth in _MODES and stated in (None, layout)]
    if not fitting:
        wanted = f"laid out as {stated}" if stated else "first or last"
        raise InputError(f"{value!r} is not an image with 1, 3 or 4 channels {wanted}.")
    if len(fitting) > 1:
        raise InputError(f"The channels of {value!r} could be first or last. Pass layout='NHWC' or 'NCHW'.")
    return fitting[0]


def size_of(path: Path) -> tuple[int, int]:
    """The width and height, as the image is shown."""
    return _opened(path)[0].size


def _opened(path: Path) -> tuple["Image.Image", str | None, bool]:
    """The image turned upright, its format, and whether the file has more of them."""
    from PIL import Image, ImageOps

    try:
        with Image.open(path, formats=_FORMATS) as opened:
            # The second picture in a camera's JPEG is its preview.
            has_more = opened.format != "MPO" and getattr(opened, "is_animated", False)
            return ImageOps.exif_transpose(opened), opened.format, has_more
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read {path} as an image: {error}. Replace or remove it.") from error


@dataclass(frozen=True)
class ImageReader:
    height: int
    width: int
    depth: int
    resize: str
    channels: str
    layout: str

    @staticmethod
    def fitting(value: Value, resize: str, channels: str, layout: str | None) -> "ImageReader":
        layout = layout_of(value, layout)
        sizes = dict(zip(layout[1:], value.shape[-3:], strict=True))
        return ImageReader(sizes["H"], sizes["W"], sizes["C"], resize, channels, layout)

    def __str__(self) -> str:
        size = f"{self.width}×{self.height}"
        resized = {
            "stretch": f"stretched to {size}, bilinear",
            "crop": f"scaled and centre-cropped to {size}, bilinear",
            "none": f"{size}, not resized",
        }[self.resize]
        colours = "grey" if self.depth == 1 else self.channels + "A" * (self.depth == 4)
        return f"{resized}, {colours}, {self.layout}"

    def read(self, path: Path) -> tuple[Array, list[str]]:
        """Pixels from 0 to 255, without the batch axis, and any treatment that a user may not expect."""
        from PIL import Image, ImageOps

        image, format, has_more = _opened(path)
        treatments = ["Only the first of several pages or frames was read"] if has_more else []
        if image.mode.startswith("I;16") or (image.mode, format) == ("I", "PPM"):
            # Pillow's own conversion would clip at 255, and so turn most pixels white.
            image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
            treatments.append("Pixels of more than 8 bits were scaled to 8")
        if image.mode in ("I", "F"):
            raise InputError(f"{path} has 32-bit pixels, whose range is unknown. Save it as a NumPy array.")
        if image.has_transparency_data:
            image = image.convert("RGBA")
            if self.depth < 4 and np.asarray(image)[..., 3].min() < 255:
                # What lies under a transparent pixel is arbitrary, and often as black as the ink.
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
                treatments.append("Transparent pixels were laid over white")
        image = image.convert(_MODES[self.depth])
        size = (self.width, self.height)
        if self.resize == "none" and image.size != size:
            raise InputError(
                f"{path} is {image.width}×{image.height}, but the model takes {self.width}×{self.height}. "
                "Pass resize='stretch' or 'crop'."
            )
        bilinear = Image.Resampling.BILINEAR
        image = ImageOps.fit(image, size, bilinear) if self.resize == "crop" else image.resize(size, bilinear)
        pixels = np.array(image).reshape(self.height, self.width, self.depth)
        if self.channels == "BGR" and self.depth > 1:
            pixels = pixels[..., [2, 1, 0, 3][: self.depth]]
        return pixels.transpose(2, 0, 1) if self.layout == "NCHW" else pixels, treatments

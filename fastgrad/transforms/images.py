"""Transforms of PIL images, and of arrays with a height and a width."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from numpy.typing import DTypeLike, NDArray
lazy from PIL import ImageOps
lazy from PIL.Image import Image, alpha_composite, fromarray, merge, new

from fastgrad.transforms.base import BatchTransform, as_unmasked_array, is_image

_BILINEAR = 2  # PIL.Image.Resampling.BILINEAR, without importing Pillow
_EXIF_ORIENTATION = 0x0112
_MODES_WITH_ALPHA = "LA", "La", "P", "PA", "RGBA", "RGBa"


class ToArray(BatchTransform):
    """Convert a PIL image to a (channels, height, width) array. Arrays are returned unchanged.

    Parameters
    ----------
    dtype : dtype, default float32
        A palette image needs an integer dtype, and gives its indices.
    """

    def __init__(self, dtype: DTypeLike = np.float32) -> None:
        self.dtype = dtype

    def _transform_batch(self, batch: NDArray[Any]) -> NDArray[Any]:
        return batch

    def _transform_image(self, image: Image) -> NDArray[Any]:
        if image.mode in ("P", "PA") and np.dtype(self.dtype).kind not in "iu":
            raise ValueError(
                "ToArray: the pixels of a palette image are indices. Put Convert() before it for "
                "colours, or pass an integer dtype for the indices."
            )
        image = _require_upright_image("ToArray", image)
        return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1).astype(self.dtype, order="C")


class RandomHorizontalFlip(BatchTransform):
    """Mirror a PIL image, or an array along its last axis, at random.

    Parameters
    ----------
    p : float, default 0.5
        The probability of a flip. Each sample consumes one number from ``np.random``.
    """

    def __init__(self, p: float = 0.5) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"RandomHorizontalFlip: p must be between 0 and 1, not {p!r}.")
        self.p = p

    def _transform_batch(self, batch: NDArray[Any]) -> NDArray[Any]:
        _get_image_size("RandomHorizontalFlip", batch)
        flipped = np.random.random(len(batch)) < self.p
        batch[flipped] = batch[flipped, ..., ::-1]
        return batch

    def _transform_image(self, image: Image) -> Image:
        image = _require_upright_image("RandomHorizontalFlip", image)
        return ImageOps.mirror(image) if np.random.random() < self.p else image


class CenterCrop(BatchTransform):
    """Crop the centre of a PIL image, or of an array's last two axes.

    Parameters
    ----------
    size : int or (width, height)
        Where the image is smaller, it is padded with zeros.
    """

    def __init__(self, size: int | Sequence[int]) -> None:
        self.size = _parse_size("CenterCrop", size)

    def _get_crop_box(self, width: int, height: int) -> tuple[int, int, int, int]:
        left, top = (width - self.size[0]) // 2, (height - self.size[1]) // 2
        return left, top, left + self.size[0], top + self.size[1]

    def _transform_batch(self, batch: NDArray[Any]) -> NDArray[Any]:
        left, top, right, bottom = self._get_crop_box(*_get_image_size("CenterCrop", batch))
        if margin := max(0, -left, -top):
            batch = np.pad(batch, [(0, 0)] * (batch.ndim - 2) + [(margin, margin)] * 2)
        return batch[..., top + margin : bottom + margin, left + margin : right + margin]

    def _transform_image(self, image: Image) -> Image:
        image = _require_upright_image("CenterCrop", image)
        return image.crop(self._get_crop_box(*image.size))


class Resize:
    """Resize a PIL image.

    Parameters
    ----------
    size : int or (width, height)
    mode : int, default bilinear
        A member of ``PIL.Image.Resampling``.
    """

    def __init__(self, size: int | Sequence[int], mode: int = _BILINEAR) -> None:
        self.size = _parse_size("Resize", size)
        self.mode = mode

    def __call__(self, image: Image) -> Image:
        return _require_upright_image("Resize", image).resize(self.size, self.mode)


class Convert:
    """Change a PIL image's colour mode, and apply its EXIF orientation.

    For an 8-bit `mode`, 16-bit values are rescaled, and a 32-bit image raises ValueError. For a
    `mode` without an alpha channel, a transparent image is composited over white.

    Parameters
    ----------
    mode : str, default "RGB"
        One of Pillow's modes, or "BGR" for RGB with its channels reversed.
    """

    def __init__(self, mode: str = "RGB") -> None:
        self.mode = mode

    def __call__(self, image: Image) -> Image:
        image = _require_upright_image("Convert", image)
        if not self.mode.startswith(("I", "F")):  # the other modes have 8 bits or fewer
            image = _reduce_to_8_bits(image)
        is_8_bit = not image.mode.startswith(("I", "F"))  # RGBA would clip other values
        if is_8_bit and image.has_transparency_data and self.mode not in _MODES_WITH_ALPHA:
            image = alpha_composite(new("RGBA", image.size, "white"), image.convert("RGBA"))
        if self.mode == "BGR":
            return merge("RGB", image.convert("RGB").split()[::-1])
        return image.convert(self.mode)


class ToPIL:
    """Convert a (channels, height, width) or (height, width) array to a PIL image."""

    def __call__(self, array: NDArray[Any]) -> Image:
        array = as_unmasked_array("ToPIL", array)
        if array.ndim == 3 and len(array) == 1:
            array = array[0]
        if array.ndim == 2:
            return fromarray(array)
        if array.ndim != 3 or len(array) > 4 or array.dtype != np.uint8:
            raise ValueError(
                f"ToPIL: got {array.dtype} of shape {array.shape}. A colour image must be uint8 "
                "of shape (channels, height, width), with at most 4 channels."
            )
        return fromarray(array.transpose(1, 2, 0))


def _require_upright_image(op: str, image: Any) -> Image:
    """Check that `image` is a PIL image, and apply and remove its EXIF orientation."""
    if not is_image(image):
        type_name = type(image).__name__
        raise TypeError(f"{op}: got {type_name} but needs a PIL image. Put ToPIL() before it.")
    return image if _read_orientation(image) == 1 else ImageOps.exif_transpose(image)


def _read_orientation(image: Image) -> int:
    if not (image.info or image.format):
        return 1
    try:
        return image.getexif().get(_EXIF_ORIENTATION, 1)
    except SyntaxError, ValueError, struct.error:  # viewers ignore invalid EXIF data
        return 1


def _reduce_to_8_bits(image: Image) -> Image:
    """Rescale a 16-bit image, which Pillow's conversion would clip at 255."""
    if image.mode in ("I", "F"):
        raise ValueError(
            f"Convert: an image of mode {image.mode!r} has 32-bit values with no defined range. "
            "Scale it to uint8 first, or keep its values with ToArray()."
        )
    if image.mode.startswith("I;16"):
        return fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
    return image


def _get_image_size(op: str, batch: NDArray[Any]) -> tuple[int, int]:
    if batch.ndim < 3:
        raise ValueError(
            f"{op}: a sample of shape {batch.shape[1:]} has no height and width. "
            "Put it before Flatten()."
        )
    return batch.shape[-1], batch.shape[-2]


def _parse_size(op: str, size: int | Sequence[int]) -> tuple[int, int]:
    sides = np.asarray(size)
    if sides.shape not in ((), (2,)) or sides.dtype.kind not in "iu" or sides.min() < 1:
        raise ValueError(f"{op}: size must be a positive integer or (width, height), not {size!r}.")
    return int(sides.flat[0]), int(sides.flat[-1])

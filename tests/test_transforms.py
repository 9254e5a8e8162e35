import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from fastgrad import transforms as T
from fastgrad.dataloaders import DataLoader
from fastgrad.datasets import ArrayDataset
from fastgrad.transforms.arrays import gather_scaled_pixels
from tests.dezero_peer import import_dezero

IMAGES = np.random.default_rng(0).integers(256, size=(8, 3, 6, 7), dtype=np.uint8)


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (T.Flatten(), IMAGES.reshape(8, -1)),
        (T.ToFloat(), IMAGES.astype(np.float32)),
        (T.ToInt(), IMAGES.astype(int)),
        (T.ToArray(), IMAGES),
        (T.Normalize(128, 2), IMAGES / 2 - 64),
        (T.Normalize([0.5, 1, 2], [4]), (IMAGES - np.reshape([0.5, 1, 2], (3, 1, 1))) / 4),
        (T.Normalize(IMAGES[0]), IMAGES - IMAGES[0].astype(float)),
        (T.CenterCrop((4, 2)), IMAGES[..., 2:4, 1:5]),
        (T.RandomHorizontalFlip(1), IMAGES[..., ::-1]),
        (T.Compose([T.ToPIL(), T.RandomHorizontalFlip(1), T.ToArray("u1")]), IMAGES[..., ::-1]),
    ],
)
def test_transform_gives_same_result_for_sample_and_batch(transform, expected):
    data = IMAGES.copy()
    batch, _ = next(DataLoader(ArrayDataset(data, transform=transform), 8, shuffle=False))
    assert_array_equal(batch, expected, strict=True)
    assert_array_equal(transform(data[1]), expected[1], strict=True)
    assert_array_equal(data, IMAGES)


def test_random_flip_of_batch_matches_samples():
    dataset = ArrayDataset(IMAGES, transform=T.RandomHorizontalFlip())
    np.random.seed(0)
    batch, _ = next(DataLoader(dataset, 8, shuffle=False))
    np.random.seed(0)
    assert_array_equal(batch, [x for x, _ in dataset])
    assert 0 < (batch == IMAGES).all(axis=(1, 2, 3)).sum() < 8


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("size", [3, (10, 2), 9, (8, 7)])
def test_center_crop_of_array_matches_pillow(size, channels):
    crop, image = T.CenterCrop(size), IMAGES[0, :channels]
    assert_array_equal(crop(image), T.ToArray()(crop(T.ToPIL()(image))))


@pytest.mark.parametrize("mode", ["RGB", "BGR"])
def test_compose_pipeline_matches_dezero(mode):
    def run_pipeline(t):
        steps = [t.ToPIL(), t.Convert(mode), t.Resize((12, 9)), t.CenterCrop((5, 4)), t.ToArray()]
        steps += [t.Normalize([0.1, 0.2, 0.3], [3, 5, 7]), t.Flatten(), t.Normalize(0.0, 255.0)]
        return t.Compose(steps)(IMAGES[0])

    assert_array_equal(run_pipeline(T), run_pipeline(import_dezero().transforms), strict=True)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: T.Normalize(0, [1, 0]), ValueError, "zero"),
        (lambda: T.Normalize([1, 2])(IMAGES[0]), ValueError, r"\(2,\).*\(3, 6, 7\)"),
        (lambda: T.Flatten()(T.ToPIL()(IMAGES[0])), TypeError, "ToArray"),
        (lambda: T.Resize(3)(IMAGES[0]), TypeError, "ToPIL"),
        (lambda: T.Resize(0), ValueError, "positive"),
        (lambda: T.ToPIL()(IMAGES[0] / 2), ValueError, "uint8"),
        (lambda: T.RandomHorizontalFlip()(np.ones(4)), ValueError, "Flatten"),
        (lambda: T.RandomHorizontalFlip(2), ValueError, "between"),
    ],
)
def test_transform_rejects_invalid_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("flatten", [[], [T.Flatten()]])
@pytest.mark.parametrize(("mean", "std"), [(0, 255), (33.3, 78.6)])
@pytest.mark.parametrize("shape", [(300,), (3, 0), (40, 1, 7, 5), (5, 64), (5, 65), (2000, 784)])
def test_gather_scaled_pixels_is_bitwise_equal_to_numpy(flatten, mean, std, shape):
    source = np.random.randint(256, size=shape, dtype=np.uint8)
    indices = np.random.permutation(len(source))
    steps = [*flatten, T.ToFloat(), T.Normalize(mean, std)]
    expected = (source[indices].astype(np.float32) - np.float32(mean)) / np.float32(std)
    expected = expected.reshape(len(source), -1) if flatten else expected
    assert_array_equal(gather_scaled_pixels(source, indices, steps), expected, strict=True)


@pytest.mark.parametrize("shape", [(9, 3, 1), (9, 3, 5, 7), (200, 3, 9, 9)])
def test_gather_scaled_pixels_supports_channel_means_and_later_steps(shape):
    source = np.random.randint(256, size=shape, dtype=np.uint8)
    indices, mean = np.random.permutation(len(source)), np.float32([9, 70.5, 200])
    steps = [T.AsType("f"), T.Normalize(mean.tolist(), 7), T.Flatten()]
    expected = (source[indices].reshape(len(source), 3, -1) - mean[:, None]) / np.float32(7)
    actual = gather_scaled_pixels(source, indices, steps)
    assert_array_equal(actual, expected.reshape(len(source), -1), strict=True)


def test_gather_scaled_pixels_returns_none_for_unsupported_input():
    source, indices = np.ones((4, 6), np.uint8), np.arange(4)
    steps = [T.ToFloat(), T.Normalize(0, 2)]
    for case in [
        (source, indices + 1, steps),
        (source, indices - 1, steps),
        (source, indices[::-1], steps),
        (source[:, ::2], indices, steps),
        (source.view(np.int8), indices, steps),
        (source, indices, [T.AsType(np.float64), steps[1]]),
        (source, indices, [steps[0], T.Normalize([0] * 6, 2)]),
    ]:
        assert gather_scaled_pixels(*case) is None


def encode_and_open(image, image_format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return Image.open(buffer)


@pytest.mark.parametrize("mode", ["RGB", "BGR", "L"])
@pytest.mark.parametrize("dtype", ["<u2", ">u2"])
def test_convert_rescales_16_bit_image(mode, dtype):
    image = Image.fromarray(np.array([[0, 1000, 30000, 65535]], dtype))
    assert T.ToArray()(T.Convert(mode)(image))[0].tolist() == [[0, 4, 117, 255]]
    assert T.ToArray()(image).tolist() == [[[0, 1000, 30000, 65535]]]


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_convert_rejects_32_bit_image_for_8_bit_mode(dtype):
    image = Image.fromarray(np.array([[0, 1, 300]], dtype))
    with pytest.raises(ValueError, match="no defined range"):
        T.Convert("RGB")(image)
    assert T.ToArray()(T.Convert("F")(image)).tolist() == [[[0, 1, 300]]]


def test_palette_image_gives_colours_or_indices_explicitly():
    image = Image.frombytes("P", (2, 1), bytes([0, 1]))
    image.putpalette([0, 0, 0, 10, 20, 30])
    assert np.asarray(T.Convert()(image)).tolist() == [[[0, 0, 0], [10, 20, 30]]]
    transparent = encode_and_open(image, transparency=0)
    assert np.asarray(T.Convert()(transparent)).tolist() == [[[255, 255, 255], [10, 20, 30]]]
    assert T.ToArray(int)(image).tolist() == [[[0, 1]]]
    with pytest.raises(ValueError, match="indices"):
        T.ToArray()(image)


def test_convert_composites_transparency_over_white():
    image = Image.fromarray(np.uint8([[[0, 0, 0, 0], [0, 0, 0, 51], [0, 0, 0, 255]]]))
    assert np.asarray(T.Convert("L")(image)).tolist() == [[255, 204, 0]]
    assert_array_equal(T.Convert("RGBA")(image), image)


@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
@pytest.mark.parametrize(
    "steps",
    [
        [],
        [T.Convert("RGB"), T.Convert("BGR")],
        [T.Resize((4, 3)), T.Convert("L")],
        [T.CenterCrop((4, 3))],
        [T.RandomHorizontalFlip(1)],
    ],
)
def test_image_transforms_apply_exif_orientation_once(image_format, steps):
    exif = Image.Exif()
    exif[0x0112] = 6  # displayed after a clockwise rotation by 90 degrees
    stored = encode_and_open(T.ToPIL()(IMAGES[0]), image_format, exif=exif)
    upright = T.ToPIL()(np.rot90(IMAGES[0], -1, axes=(1, 2)))
    transform = T.Compose([*steps, T.ToArray()])
    assert_array_equal(transform(stored), transform(upright), strict=True)


@pytest.mark.parametrize("exif", [b"invalid header", b"II*\0\x08"])
def test_image_transforms_ignore_invalid_exif_data(exif):
    stored = encode_and_open(T.ToPIL()(IMAGES[0]), "PNG", exif=exif)
    assert_array_equal(T.ToArray()(stored), IMAGES[0])


def test_convert_to_32_bits_keeps_16_bit_values_with_transparency():
    stored = encode_and_open(Image.new("I;16", (1, 1), 30000), "PNG", transparency=0)
    assert T.Convert("I")(stored).getpixel((0, 0)) == 30000

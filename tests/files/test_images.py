"""PNG and JPEG files that have more than Pillow shows of them by default."""

import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from sphering.files import images
from sphering.files.image_header import ImageError
from tests.images import crops

FRAMES = [Image.fromarray(each) for each in crops(2, 18, 22)]


def read(path):
    return images.read(images.read_header(path))


def keyed_png(bits, colour_type, width, row, key):
    """Return a PNG of one row, in which pixels of the colour `key` are transparent."""
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", width, 1, bits, colour_type, 0, 0, 0),
        b"tRNS": struct.pack(f">{len(key)}H", *key),
        b"IDAT": zlib.compress(b"\0" + bytes.fromhex(row)),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        for name, data in chunks.items()
    )


@pytest.mark.parametrize(
    ("bits", "colour_type", "row", "key", "expected"),
    [
        (1, 0, "80", [1], [[255, 0], [0, 255]]),
        (2, 0, "60", [1], [[85, 0], [170, 255]]),
        (4, 0, "3c", [3], [[51, 0], [204, 255]]),
        (8, 0, "0709", [7], [[7, 0], [9, 255]]),
        (16, 0, "01020103", [258], [[258, 0], [259, 65535]]),
        (8, 2, "010203010204", [1, 2, 3], [[1, 2, 3, 0], [1, 2, 4, 255]]),
        (16, 2, "000100020003000100020004", [1, 2, 3], [[1, 2, 3, 0], [1, 2, 4, 65535]]),
    ],
)
def test_a_transparent_colour_becomes_alpha(tmp_path, bits, colour_type, row, key, expected):
    path = tmp_path / "keyed.png"
    path.write_bytes(keyed_png(bits, colour_type, 2, row, key))
    assert read(path).tolist() == [expected]


def test_an_animated_png_is_refused(tmp_path):
    FRAMES[0].save(tmp_path / "moving.png", save_all=True, append_images=FRAMES[1:])
    with pytest.raises(ImageError, match="several frames"):
        read(tmp_path / "moving.png")


def test_a_jpeg_may_carry_a_preview_but_not_a_second_view(tmp_path):
    path = tmp_path / "pair.jpg"
    FRAMES[0].save(path, format="MPO", save_all=True, append_images=FRAMES[1:])
    with Image.open(path) as image:
        assert_array_equal(read(path), np.asarray(image))
        second = image.mpinfo[0xB002][1]
    place = struct.pack("<II", second["Size"], second["DataOffset"])
    disparity = struct.pack("<I", 0x020002)
    path.write_bytes(path.read_bytes().replace(bytes(4) + place, disparity + place))
    with pytest.raises(ImageError, match="several frames"):
        read(path)

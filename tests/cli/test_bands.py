"""Multispectral and other TIFF images, through `whiten`, `transform` and `inverse`."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

import sphering
from tests.images import SAMPLE_TYPES, crops, full_range, smooth

WAYS = ["", "--block 4", "--block 4 --shared", "--kernel 3"]
BANDS = {"photometric": "minisblack", "planarconfig": "contig"}
INFRARED = {"photometric": "rgb", "extrasamples": ["unspecified"]}
RGB = crops(4, 12, 14)


def scenes(count):
    return (smooth(4, 12, 14, count) * 3000 + 20_000).astype(np.uint16)


def save(stack, folder="scenes", **options):
    Path(folder).mkdir(exist_ok=True)
    for i, image in enumerate(stack):
        tifffile.imwrite(f"{folder}/{i}.tif", image, **options)


def load(folder):
    return np.stack([tifffile.imread(path) for path in sorted(Path(folder).glob("*.tif"))])


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("count", "options"),
    [(2, BANDS), (4, INFRARED), (6, BANDS), (5, BANDS | {"planarconfig": "separate"})],
    ids=["2 bands", "RGB and infrared", "6 bands", "5 planes"],
)
def test_every_band_is_whitened_and_restored(cli, way, count, options):
    X = scenes(count)
    stored = np.moveaxis(X, 3, 1) if "separate" in options.values() else X
    save(stored, **options)
    said = cli(f"whiten scenes {way} -o white --model m.npz --pictures views")
    assert f"{count}-band uint16" in said.out + said.err
    assert load("views").shape == ((4, 12, 14, 3) if count > 2 else (4, 12, 14))
    cli("transform m.npz scenes -o again")
    expected = sphering.load("m.npz").transform(X, out=np.empty(X.shape))
    for folder in ("white", "again"):
        assert_allclose(np.load(f"{folder}/2.tif.npy"), expected[2], atol=1e-9)
    cli("inverse m.npz again -o back")
    assert_array_equal(load("back"), stored, strict=True)
    with tifffile.TiffFile("back/0.tif") as back, tifffile.TiffFile("scenes/0.tif") as given:
        assert back.pages[0].extrasamples == given.pages[0].extrasamples


@pytest.mark.parametrize("way", ["", "--kernel 3"])
def test_the_report_shows_bands(cli, way):
    save(scenes(6), **BANDS)
    cli(f"whiten scenes {way} --report r.html")
    page = Path("r.html").read_text("utf-8")
    assert "Of 6 channels, the first three are shown" in page
    assert "no pixel of the first 4 images changes." in page


@pytest.mark.parametrize("way", ["", "--kernel 3"])
@pytest.mark.parametrize("dtype", SAMPLE_TYPES)
def test_every_sample_type_is_restored(cli, dtype, way):
    X = full_range(dtype, 4, 12, 14, 5)
    if dtype in ("i8", "u8"):
        X >>= 28
    save(X, **BANDS, byteorder=">", compression="zlib")
    cli(f"whiten scenes {way} -o white --model m.npz --pictures views")
    cli("inverse m.npz white -o back")
    if dtype == "f8":
        assert_allclose(load("back"), X, rtol=0, atol=1e-10, strict=True)
    else:
        assert_array_equal(load("back"), X, strict=True)


def test_integers_too_wide_for_float64_are_refused_and_the_fix_works(cli):
    X = full_range("int64", 4, 12, 14)
    save(X)
    error = cli("whiten scenes --kernel 3 -o white --model m.npz", 2).err
    assert "0.tif has int64 pixels that even float64 scores would not restore" in error
    save(X.astype(float))
    cli("whiten scenes --kernel 3 -o white --model m.npz")
    cli("inverse m.npz white -o back")
    assert_allclose(load("back"), X, rtol=0, atol=2.0**63 * 1e-12)


@pytest.mark.parametrize("way", WAYS)
def test_sixteen_bits_survive_very_large_gains(cli, way):
    """A model of nearly grey images amplifies colour by tens of thousands."""
    noise = full_range("uint16", 60, 12, 14, 3)
    save(crops(60, 12, 14)[..., :1] * np.uint16(250) + noise % 3)
    save(noise[:3], "new")
    cli(f"whiten scenes {way} --model m.npz")
    cli("transform m.npz new -o white")
    cli("inverse m.npz white -o back")
    assert_array_equal(load("back"), noise[:3], strict=True)


def test_premultiplied_alpha_stays_so(cli):
    alpha = RGB[::-1, ..., :1]
    X = np.concatenate([(RGB * (alpha / 255)).astype(np.uint8), alpha], axis=3)
    save(X, photometric="rgb", extrasamples=["assocalpha"])
    tifffile.imwrite("scenes/opaque.tiff", RGB[0])
    cli("whiten scenes --kernel 3 -o white --model m.npz")
    cli("inverse m.npz white -o back")
    assert_array_equal(load("back"), X)
    assert_array_equal(tifffile.imread("back/opaque.tiff"), RGB[0])
    with tifffile.TiffFile("back/0.tif") as file:
        assert file.pages[0].extrasamples == (tifffile.EXTRASAMPLE.ASSOCALPHA,)


def test_a_missing_band_is_never_made_up(cli):
    save(scenes(4), **INFRARED)
    tifffile.imwrite("scenes/rgb.tif", scenes(3)[0])
    error = cli("whiten scenes --kernel 3", 2).err
    assert "rgb.tif is RGB, and" in error
    assert "0.tif is 4-band" in error
    Path("colour").mkdir()
    shutil.move("scenes/rgb.tif", "colour")
    cli("whiten scenes --kernel 3 --model bands.npz")
    cli("whiten colour --kernel 3 --model rgb.npz")
    assert "model takes 4-band uint16" in cli("transform bands.npz colour -o white", 2).err
    assert "is 4-band uint16" in cli("transform rgb.npz scenes -o white", 2).err


def test_a_model_and_scores_from_python_serve_bands(cli):
    X = scenes(6).astype(np.float32)
    whitener = sphering.ConvWhitener(3).fit(X)
    whitener.save("m.npz")
    Path("white").mkdir()
    np.save("white/scene.npy", whitener.transform(X, out=np.empty(X.shape))[0])
    cli("inverse m.npz white -o back")
    assert_array_equal(tifffile.imread("back/scene.png.tif"), X[0], strict=True)


@pytest.mark.parametrize("dtype", ["int16", "uint32"])
def test_an_int32_model_still_takes_the_files_that_were_once_read_so(cli, dtype):
    X = (scenes(1)[..., 0] // 4).astype(np.int32)
    sphering.ConvWhitener(3).fit(X).save("m.npz")
    save(X.astype(dtype))
    cli("transform m.npz scenes -o white")
    assert_allclose(np.load("white/1.tif.npy"), sphering.load("m.npz").transform(X)[1], atol=1e-9)
    save(full_range("uint32", 4, 12, 14))
    assert "too large for the model's int32" in cli("transform m.npz scenes -o more", 2).err
    cli("whiten scenes --kernel 3 -o more")


@pytest.mark.parametrize("entry", [5, "rgb", {"photometric": "rgb"}, [3]], ids=str)
def test_a_damaged_list_of_channels_is_refused_and_the_fix_works(cli, entry):
    save(scenes(6), **BANDS)
    cli("whiten scenes --kernel 3 -o white --model m.npz")
    Path("white/channels.json").write_text(json.dumps({"0.tif": entry}))
    assert "channels.json is damaged" in cli("inverse m.npz white -o back", 2).err
    Path("white/channels.json").unlink()
    cli("inverse m.npz white -o back")
    assert_array_equal(load("back"), scenes(6))


def without_imagecodecs(*lines):
    """Run commands in a process that cannot import it, and return their statuses and errors."""
    script = f"""
import sys
sys.modules["imagecodecs"] = None
from sphering.cli.app import run
print([run(line) for line in {[shlex.split(line) for line in lines]}])
"""
    command = [sys.executable, "-X", "utf8", "-c", script]
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1]), done.stderr


def test_common_files_need_no_imagecodecs(cli):
    X = scenes(6).astype(np.int16)
    save(X[:2], **BANDS, compression="zlib", predictor=True, byteorder=">")
    tifffile.imwrite("scenes/2.tif", X[2], **BANDS, compression="packbits")
    tifffile.imwrite("scenes/3.tif", X[3], **BANDS)
    Path("grey").mkdir()
    Path("grey/a.png").write_bytes(imagecodecs.png_encode(scenes(1)[0, ..., 0]))
    statuses, _ = without_imagecodecs(
        "whiten scenes --kernel 3 -o white --model m.npz",
        "inverse m.npz white -o back",
        "whiten grey --kernel 3 -o scores --model grey.npz",
        "inverse grey.npz scores -o restored",
    )
    assert statuses == [0] * 4
    assert_array_equal(load("back"), X, strict=True)
    restored = imagecodecs.png_decode(Path("restored/a.png").read_bytes())
    assert_array_equal(restored, scenes(1)[0, ..., 0], strict=True)


def test_the_error_names_the_extra_and_the_fix_works(cli):
    save(RGB, "lzw", compression="lzw")
    save(RGB.astype(np.float32), "floats", photometric="rgb", compression="zlib", predictor=True)
    Path("png").mkdir()
    Path("png/a.png").write_bytes(imagecodecs.png_encode(scenes(3)[0]))
    lines = [f"whiten {name} --kernel 3" for name in ("lzw", "floats", "png")]
    cli(f"{lines[2]} -o white --model m.npz")
    lines += ["inverse m.npz white -o back"]
    statuses, errors = without_imagecodecs(*lines)
    assert statuses == [2] * 4
    assert errors.count('pip install ".[images]"') == 4
    assert errors.count("a.png, a 16-bit PNG") == 2
    for line in lines:
        cli(line)

import io
import random
import struct
import subprocess
import zlib
from pathlib import Path

import pytest
from PIL import Image, ImageChops, ImageOps


@pytest.fixture
def decode(fresco, tmp_path):
    """Gives a picture or an error's message for each file."""

    def run(*files):
        for number, file in enumerate(files):
            (tmp_path / str(number)).write_bytes(file)
        command = [Path(fresco.binary).resolve().with_name("print_pixels"), *map(str, range(len(files)))]
        lines = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True).stdout.decode().splitlines()
        return [line if line.startswith("the image") else picture_of(*line.split()) for line in lines]

    return run


def picture_of(width, height, pixels):
    return Image.frombytes("RGB", (int(width), int(height)), bytes.fromhex(pixels))


def sample(mode="RGB", size=(67, 41)):
    noise = Image.frombytes("RGBA", (9, 6), random.Random(0).randbytes(9 * 6 * 4))
    return Image.merge("RGBA", [band.resize(size) for band in noise.split()]).convert(mode)


def saved(picture, kind, **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def as_pillow_reads(file):
    picture = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")


def difference(picture, expected):
    assert not isinstance(picture, str) and picture.size == expected.size, picture
    return max(most for _, most in ImageChops.difference(picture, expected).getextrema())


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(width, height, depth, colours, rows, extra=b"", interlaced=0):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colours, 0, 0, interlaced))
    return b"\x89PNG\r\n\x1a\n" + header + extra + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


LATER_FRAMES = {"save_all": True, "append_images": [Image.new("RGB", (67, 41), "red")]}
KINDS = {
    **{f"png-{mode}": saved(sample(mode), "PNG") for mode in ("RGB", "RGBA", "L", "LA", "P", "1")},
    "png-colour-key": saved(sample("L"), "PNG", transparency=128),
    "png-animated": saved(sample(), "PNG", **LATER_FRAMES),
    "png-16-bit": png(2, 1, 16, 2, b"\0" + bytes(range(10, 250, 20))),
    "png-interlaced": png(2, 2, 8, 0, b"\0\x10\0\x40\0\x80\xf0", interlaced=1),
    **{f"jpeg-{mode}": saved(sample(mode), "JPEG") for mode in ("RGB", "L", "CMYK")},
    "jpeg-progressive": saved(sample(), "JPEG", progressive=True),
    "jpeg-stray-bytes": saved(sample(), "JPEG").replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
    "webp-lossy": saved(sample(), "WEBP"),
    "webp-alpha": saved(sample("RGBA"), "WEBP", lossless=True),
    "webp-animated": saved(sample(), "WEBP", **LATER_FRAMES),
    "gif": saved(sample(), "GIF", interlace=False),
    "gif-interlaced-transparent": saved(sample().convert("P"), "GIF", transparency=100, optimize=False),
    "gif-animated": saved(sample(), "GIF", **LATER_FRAMES),
}


@pytest.mark.parametrize("kind", KINDS)
def test_pixels_are_pillows(decode, kind):
    assert difference(*decode(KINDS[kind]), as_pillow_reads(KINDS[kind])) <= 1


def test_16_bit_grey_is_scaled_where_pillow_clips(decode):
    assert decode(png(2, 1, 16, 0, b"\0\x20\x00\xc0\xff"))[0].tobytes() == b"\x20" * 3 + b"\xc0" * 3


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_pictures_come_upright(decode, kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    file = saved(sample(), kind, exif=exif)
    assert difference(*decode(file), as_pillow_reads(file)) <= 1


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "GIF"])
def test_cut_and_flipped_files(decode, kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    file = saved(sample(size=(12, 9)), kind, exif=exif)
    [whole] = decode(file)
    for result in decode(*(file[:size] for size in range(len(file)))):
        assert "PNG, JPEG, WebP or GIF" in result if isinstance(result, str) else result == whole
    flipped = [file[:at] + bytes([file[at] ^ 1 << at % 3]) + file[at + 1 :] for at in range(len(file))]
    assert len(decode(*flipped)) == len(file)


def test_other_formats_are_named(decode):
    for message in decode(b"\0\0\0\x18ftypheic", b"<svg/>", b"RIFF\0\0\0\0AVI LIST", saved(sample(), "BMP")):
        assert "convert it to PNG, JPEG, WebP or GIF" in message


def test_the_size_is_refused_from_the_header(decode):
    jpeg, gif = KINDS["jpeg-RGB"], KINDS["gif"]
    frame = jpeg.index(b"\xff\xc0") + 5
    huge = [
        png(13454, 13454, 1, 0, b""),
        png(1, 70000, 1, 0, b""),
        jpeg[:frame] + struct.pack(">HH", 13454, 13454) + jpeg[frame + 4 :],
        gif[:6] + struct.pack("<HH", 13454, 13454) + gif[10:],
        KINDS["webp-animated"][:24] + (13453).to_bytes(3, "little") * 2 + KINDS["webp-animated"][30:],
    ]
    assert ["the limit is 180 megapixels" in message for message in decode(*huge)] == [True] * 5


def test_files_that_are_made_to_take_long(decode):
    deflate = zlib.compressobj()
    first, next_ = (deflate.compress(bytes(2**24)) + deflate.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    text_of_a_gibibyte = png(1, 1, 8, 0, b"\0\x07", extra=chunk(b"zTXt", b"key\0\0" + first + next_ * 63))
    progressive = KINDS["jpeg-progressive"]
    many_scans = progressive[:-2] + progressive[progressive.rindex(b"\xff\xda") : -2] * 10000 + b"\xff\xd9"
    gif = KINDS["gif"]
    many_frames = gif[:-1] + gif[gif.index(b",\0\0\0\0") : -1] * 10000 + b";"
    with_text, with_scans, with_frames = decode(text_of_a_gibibyte, many_scans, many_frames)
    assert with_text.tobytes() == b"\x07" * 3 and "more than 100 scans" in with_scans
    assert difference(with_frames, as_pillow_reads(gif)) == 0

"""Files and pipes that are compressed as a whole."""

import bz2
import gzip
import io
import lzma
import os
import sys
import threading

import pytest

import kdstore
from kdstore import KDTree
from kdstore.readers.compression import open_unpacked

POINTS = [[i + 0.5, i * 7 % 1000] for i in range(20_000)]
TEXT = b"x,y\n" + "".join(f"{x},{y}\n" for x, y in POINTS).encode()


def zstd(data):
    return pytest.importorskip("pyarrow").compress(data, "zstd", asbytes=True)


PACKERS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstd}


@pytest.fixture(params=PACKERS)
def ending(request):
    return request.param


@pytest.fixture
def halves(ending):
    """Two streams, as parallel compressors and `cat` make, that part at the end of a line."""
    middle = TEXT.index(b"\n", len(TEXT) // 2) + 1
    return PACKERS[ending](TEXT[:middle]), PACKERS[ending](TEXT[middle:])


def test_every_stream_of_a_file_is_read_whatever_its_name(tmp_path, ending, halves):
    for name in (f"a.csv.{ending}", "a.csv"):
        (tmp_path / name).write_bytes(b"".join(halves))
        assert KDTree(kdstore.read(tmp_path / name)).data.tolist() == POINTS


def test_a_pipe_is_read(tmp_path, halves):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=[b"".join(halves)], daemon=True)
    writer.start()
    assert KDTree(kdstore.read(pipe)).data.tolist() == POINTS
    writer.join()


def test_the_name_under_the_ending_still_counts(tmp_path, ending):
    (path := tmp_path / f"a.xyz.{ending}").write_bytes(PACKERS[ending](b"1.5 2 3 9\n4.5 5 6 9\n"))
    assert KDTree(kdstore.read(path)).data.tolist() == [[1.5, 2, 3], [4.5, 5, 6]]


def test_a_cut_or_damaged_file_is_an_error_and_never_fewer_rows(tmp_path, ending, halves):
    first, second = halves
    spoilt = [first[:20], first[:-1], first + second[:2], first + second[:-1]]
    spoilt += [first + b"?" + second[1:], first + second[:4] + b"\xff" * 20 + second[24:]]
    for data in spoilt:
        (path := tmp_path / f"a.csv.{ending}").write_bytes(data)
        with pytest.raises(ValueError, match=r"a\.csv.*data is cut off or damaged"):
            KDTree(kdstore.read(path, skip_invalid=True))


def test_zeros_may_pad_the_streams_of_xz(tmp_path):
    streams = lzma.compress(b"x,y\n1,2\n"), lzma.compress(b"3,4\n"), b""
    (path := tmp_path / "a.csv.xz").write_bytes(bytes(8).join(streams))
    assert KDTree(kdstore.read(path)).data.tolist() == [[1, 2], [3, 4]]


def test_readers_may_seek_either_way(tmp_path, halves):
    (path := tmp_path / "a").write_bytes(b"".join(halves))
    with open_unpacked(str(path)) as file:
        for place in (200_000, 3, 150_000):
            assert file.seek(place) == place
            assert file.read(9000) == TEXT[place : place + 9000]
        assert file.seek(-5, io.SEEK_END) == len(TEXT) - 5
        assert file.read() == TEXT[-5:]


def test_only_zstd_needs_pyarrow(tmp_path, monkeypatch):
    (tmp_path / "a.csv.zst").write_bytes(zstd(TEXT))
    (tmp_path / "a.csv.xz").write_bytes(lzma.compress(TEXT))
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert KDTree(kdstore.read(tmp_path / "a.csv.xz")).data.tolist() == POINTS
    with pytest.raises(ModuleNotFoundError, match=r"needs pyarrow.*\[parquet\]"):
        KDTree(kdstore.read(tmp_path / "a.csv.zst"))

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.services import until
from data_prep.storage import local_copy, locate, row_files
from data_prep.storage.row_files import RowFiles


def stored(folder, rows, row_bytes, chunk_rows):
    values, files = (
        np.random.default_rng(rows).integers(256, size=(rows, row_bytes), dtype=np.uint8),
        RowFiles(folder, rows, row_bytes, chunk_rows),
    )
    for chunk in files.chunks:
        files.write(chunk, values[files.rows_of(chunk)].tobytes())
        files._copy.forget(files.name(chunk))
    return files, values


def read(files, rows):
    into = np.zeros((len(rows), files.row_bytes), np.uint8)
    return into, files.read(np.array(rows, np.int64), into)


@given(st.integers(1, 40), st.integers(1, 9), st.integers(1, 7), st.integers(1, 8), st.data())
def test_any_rows_are_read_with_any_number_of_open_files(count, row_bytes, chunk_rows, most_open, data):
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(row_files, "_most_open", return_value=most_open):
        files, values = stored(locate(folder), count, row_bytes, chunk_rows)
        for rows in data.draw(st.lists(st.lists(st.integers(0, count - 1), max_size=20), max_size=3)):
            found, unread = read(files, rows)
            assert (found.tolist(), unread) == (values[rows].tolist(), [])


@given(st.integers(1, 40), st.data())
def test_a_row_with_any_byte_changed_or_zeroed_is_not_read(row_bytes, data):
    with tempfile.TemporaryDirectory() as folder:
        files, _ = stored(locate(folder), 6, row_bytes, 3)
        content, stride = bytearray((file := files.folder / files.name(1)).read()), row_bytes + row_files.CHECKSUM_BYTES
        content[stride + data.draw(st.integers(0, stride - 1))] ^= data.draw(st.integers(1, 255))
        content[2 * stride :] = data.draw(st.sampled_from([bytes(stride), content[:stride]]))
        file.write(content)

        assert read(files, range(6))[1] == [4, 5]


def test_threads_read_rightly_while_files_are_closed_and_none_stays_open(tmp_path, monkeypatch):
    monkeypatch.setattr(row_files, "_most_open", lambda: 8)
    files, values = stored(locate(tmp_path / "é"), 300, 16, 3)
    batches = np.random.default_rng(0).integers(300, size=(2000, 6))
    with ThreadPoolExecutor(8) as pool:
        found = [into for into, _ in pool.map(lambda rows: read(files, rows), batches)]

    np.testing.assert_array_equal(found, values[batches])
    assert 0 < sum(".tokens" in file.path and str(tmp_path) in file.path for file in psutil.Process().open_files()) <= 8
    files.close()
    assert not any(str(tmp_path) in file.path for file in psutil.Process().open_files())


@pytest.mark.parametrize("room", ["20", "0"])
def test_missing_and_cut_chunks_are_told(room, place, monkeypatch):
    monkeypatch.setenv("WSLAB_LOCAL_COPY_GB", room)
    files, values = stored(place, 12, 5, 3)
    (place / files.name(1)).delete()
    (place / files.name(2)).write((place / files.name(2)).read()[: 2 * files.size(2) // 3 - 1])
    found, unread = read(files, [11, 4, 0, 7, 6])

    assert (files.missing(files.chunks), unread) == ([1, 2], [1, 3])
    assert found[[0, 2, 4]].tolist() == values[[11, 0, 6]].tolist()
    with pytest.raises(IndexError):
        read(files, [12])


@pytest.mark.slow
def test_a_download_does_not_list_the_other_copies(s3, monkeypatch):
    files, values = stored(s3, 300, 1000, 1)
    monkeypatch.setenv("WSLAB_LOCAL_COPY_GB", str(200 * files.size(0) / 1e9))
    with mock.patch.object(os, "scandir", wraps=os.scandir) as listings:
        for row in range(300):
            assert read(files, [row])[0].tolist() == values[[row]].tolist()
    kept = [path for path in (local_copy.cache_folder() / "copies").iterdir() if not path.suffix]

    assert listings.call_count <= 1 + 100 / 20
    assert 180 <= len(kept) <= 200
    assert files.downloads(np.arange(120, 300)) == []


def test_coming_rows_are_fetched_ahead(s3, monkeypatch):
    files, _ = stored(s3, 40, 8, 2)
    monkeypatch.setattr(local_copy, "PREFETCH_ROWS", 10)
    rows = local_copy.prefetched(range(40), 1, lambda coming: files.downloads(np.array(coming)))

    assert next(rows) == 0
    until(lambda: len(files.downloads(np.arange(40))) == 10, seconds=20)
    assert files.downloads(np.arange(20)) == []
    assert list(rows) == list(range(1, 40))

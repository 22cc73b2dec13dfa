import os
from concurrent.futures import ThreadPoolExecutor

from jobtracker.files.home import replace_file


def test_threads_that_replace_one_file_each_write_it_whole(tmp_path):
    contents = [bytes([letter]) * 50_000 for letter in range(8)]

    def write_and_read(content):
        replace_file(tmp_path / "file", content)
        return (tmp_path / "file").read_bytes()

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(write_and_read, contents * 25)) <= set(contents)
    assert os.listdir(tmp_path) == ["file"]

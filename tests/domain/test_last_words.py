from jobtracker.domain.last_words import last_words, log_lines


def test_the_last_words_are_the_ranks_exception_and_not_torchruns():
    log = (
        b"[rank1]: Traceback (most recent call last):\n[rank1]:   File 'a.py'\n[rank1]: KeyError: 'x'\n"
        b"Traceback (most recent call last):\n  File 'run.py'\ntorch.errors.ChildFailedError: \n=====\n"
    )
    assert last_words(log_lines(log)) == "KeyError: 'x'"
    assert last_words(log_lines(b"10%\r\x1b[31mout of disk\x1b[0m\n\n")) == "out of disk"

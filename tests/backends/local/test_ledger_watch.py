from contextlib import closing

from jobtracker.backends.local import ledger_watch
from jobtracker.backends.local.ledger_watch import LedgerWatch


def test_a_write_a_close_by_its_writer_and_a_removal_are_each_news_of_that_job_alone(tmp_path):
    busy, quiet = tmp_path / "busy", tmp_path / "quiet"
    with closing(LedgerWatch()) as watch:
        for path in (busy, quiet):
            path.touch()
            watch.add(path, path.name)
        with open(busy, "ab", buffering=0) as ledger:
            quiet.read_bytes()
            assert watch.take_changes() == set()
            ledger.write(b"line")
            assert (watch.take_changes(), watch.take_changes()) == ({"busy"}, set())
        assert watch.take_changes() == {"busy"}
        quiet.unlink()
        assert (watch.take_changes(), watch.is_complete) == ({"quiet"}, True)


def test_where_the_system_gives_no_watch_it_says_that_it_may_miss_changes(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(ledger_watch.INotify, "add_watch", refuse)
    with closing(LedgerWatch()) as watch:
        watch.add(tmp_path, "key")
        assert not watch.is_complete
    monkeypatch.setattr(ledger_watch, "INotify", refuse)
    assert not LedgerWatch().is_complete

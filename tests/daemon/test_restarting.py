import pytest

from jobtracker.daemon.restarting import restart_on_error


def test_a_loop_is_run_again_after_each_error_until_it_returns():
    errors, steps = [OSError("full"), KeyError("bug")], []
    left = list(errors)

    def loop():
        if left:
            raise left.pop(0)

    restart_on_error(loop, pause_seconds=30, report=steps.append, sleep=steps.append)
    assert steps == [errors[0], 30, errors[1], 30]


def test_an_exit_is_no_error_to_restart_on():
    def loop():
        raise SystemExit

    with pytest.raises(SystemExit):
        restart_on_error(loop, pause_seconds=30, report=pytest.fail, sleep=pytest.fail)

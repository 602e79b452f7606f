from deferkit.preprocessing import progress


def test_slow_batches_leave_lines_in_a_log(capfd, monkeypatch):
    assert list(progress.batches(5, 2, "Work")) == [slice(0, 2), slice(2, 4), slice(4, 6)]
    assert not capfd.readouterr().err
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LOG_LINES", 0)
    list(progress.batches(5, 2, "Work"))
    assert capfd.readouterr().err.splitlines()[-1] == "Work: 4 of 5"

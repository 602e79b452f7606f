"""The file that keeps a run's wandb id."""

import pytest

from deferkit.core.errors import UserError
from deferkit.runs.identity import Run
from deferkit.training.loggers.wandb_client import id_of


def test_only_a_new_forced_command_changes_the_id(tmp_path):
    marks = [None, None, "monday", "monday", None, "tuesday"]
    ids = [id_of(Run({}, tmp_path, forced=mark)) for mark in marks]
    assert [ids.index(each) for each in ids] == [0, 0, 2, 2, 2, 5]


@pytest.mark.parametrize("content", [None, "", "[]", '{"format": 1}'])
def test_the_same_path_without_a_sound_file_gets_another_id(content, tmp_path):
    run, path = Run({}, tmp_path), tmp_path / "wandb.json"
    before = id_of(run)
    path.unlink()
    if content is not None:
        path.write_text(content)
    assert before != id_of(run) == id_of(run)


def test_the_first_format_is_read_and_a_newer_one_left_alone(tmp_path):
    run, path = Run({}, tmp_path), tmp_path / "wandb.json"
    path.write_text('{"format": 1, "id": "abc", "forced": null}')
    assert id_of(run) == "abc"
    path.write_text('{"format": 2}')
    with pytest.raises(UserError, match="Upgrade"):
        id_of(run)
    assert path.read_text() == '{"format": 2}'

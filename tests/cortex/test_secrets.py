import base64
import json
import re

import pytest

from cortex_supervisor.cortex.secrets import FILE_NAME, child_secrets

JWT, PASSWORD = "AINGLE_JWT_SECRET", "AINGLE_ADMIN_PASSWORD"
STORED = {"jwtSecret": "stored-jwt", "adminPassword": "stored-password"}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".mayros").mkdir()
    return tmp_path / ".mayros"


def test_with_both_variables_set_they_are_used_and_no_file_is_written(folder):
    assert child_secrets(folder, {JWT: " a\n", PASSWORD: "b"}) == {JWT: "a", PASSWORD: "b"}
    assert list(folder.iterdir()) == []


def test_without_variables_the_file_is_used_and_left_alone(folder):
    (folder / FILE_NAME).write_text(text := "\ufeff" + json.dumps(STORED))
    assert child_secrets(folder, {JWT: " "}) == {JWT: "stored-jwt", PASSWORD: "stored-password"}
    assert (folder / FILE_NAME).read_text() == text


def test_with_neither_they_are_made_once_and_saved_for_the_owner_alone(folder):
    data = folder / "new/data"
    made = child_secrets(data, {})
    assert len(base64.b64decode(made[JWT], validate=True)) == 48
    assert re.fullmatch(r"[A-Za-z0-9_-]{20}", made[PASSWORD])
    [file] = data.iterdir()
    assert file.read_text() == json.dumps({"jwtSecret": made[JWT], "adminPassword": made[PASSWORD]}, indent=2)
    assert file.stat().st_mode & 0o777 == 0o600
    assert child_secrets(data, {}) == made != child_secrets(folder / "other", {})


def test_a_single_variable_wins_and_ends_up_in_the_file(folder):
    (folder / FILE_NAME).write_text(json.dumps(STORED))
    assert child_secrets(folder, {JWT: "a"}) == {JWT: "a", PASSWORD: "stored-password"}
    assert json.loads((folder / FILE_NAME).read_text()) == STORED | {"jwtSecret": "a"}


def test_a_data_folder_without_secrets_uses_those_at_home_and_gets_no_copy(folder):
    (folder / FILE_NAME).write_text(json.dumps(STORED))
    data = folder / "data"
    data.mkdir()
    assert child_secrets(data, {}) == {JWT: "stored-jwt", PASSWORD: "stored-password"}
    assert list(data.iterdir()) == []
    (data / FILE_NAME).write_text(json.dumps({"jwtSecret": "own", "adminPassword": "own-password"}))
    assert child_secrets(data, {}) == {JWT: "own", PASSWORD: "own-password"}


@pytest.mark.parametrize("content", [b"", b'{"jwtSecret": "cut', b"[]", b"\xff", b'{"jwtSecret": 5}'])
def test_a_file_that_cannot_be_read_is_made_again(folder, content):
    (folder / FILE_NAME).write_bytes(content)
    made = child_secrets(folder, {})
    assert json.loads((folder / FILE_NAME).read_text()) == {"jwtSecret": made[JWT], "adminPassword": made[PASSWORD]}


def test_a_failed_write_still_gives_secrets_and_leaves_no_draft(folder):
    (folder / FILE_NAME).mkdir()
    assert set(child_secrets(folder, {})) == {JWT, PASSWORD}
    assert [path.name for path in folder.iterdir()] == [FILE_NAME]

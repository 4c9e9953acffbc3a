import json

import pytest

from cortex_supervisor.errors import ConfigurationError
from cortex_supervisor.settings.changes import apply_reload
from cortex_supervisor.settings.load import load

TOKEN = "sixteen-letters!"


@pytest.fixture
def load_remote(tmp_path):
    def load_with(remote, to_serve=True):
        file = tmp_path / "remote.json5"
        file.write_text(json.dumps({"supervisor": {"remote": remote}}))
        return load(file, to_serve=to_serve)

    return load_with


def with_clients(*clients):
    return {"host": "127.0.0.1", "clients": [{"name": f"client {n}"} | each for n, each in enumerate(clients)]}


def test_a_token_is_written_out_or_comes_from_a_variable_or_a_file_and_is_a_secret(load_remote, tmp_path, monkeypatch):
    monkeypatch.setenv("LAPTOP_TOKEN", f"{TOKEN}2")
    (tmp_path / "token").write_text(f"{TOKEN}3\n")
    loaded = load_remote(with_clients({"token": f"{TOKEN}1"}, {"token": "${LAPTOP_TOKEN}"}, {"tokenFile": "token"}))
    assert {f"{TOKEN}{n}" for n in (1, 2, 3)} <= set(loaded.secrets())
    assert TOKEN not in f"{loaded.rows()} {loaded}"


def test_null_is_no_listener_and_only_the_address_waits_for_a_restart(load_remote):
    none = load_remote(None).settings
    assert none.supervisor.remote.host is None
    reload = apply_reload(none, load_remote(with_clients({"token": TOKEN})).settings)
    assert reload.need_daemon_restart == ["supervisor.remote.host"]
    assert len(reload.settings.supervisor.remote.clients) == 1


@pytest.mark.parametrize(
    ("remote", "message"),
    [
        (with_clients({"token": TOKEN[:-1]}), "clients[0]: expected a token of at least 16"),
        (with_clients({"token": f"Bearer {TOKEN}"}), "no spaces"),
        (with_clients({"token": "${A_VARIABLE_THAT_IS_NOT_SET}"}), "A_VARIABLE_THAT_IS_NOT_SET is not set"),
        (with_clients({}), "exactly one of token and tokenFile"),
        (with_clients({"token": TOKEN, "tokenFile": "token"}), "exactly one of token and tokenFile"),
        (with_clients({"token": TOKEN}, {"token": TOKEN}), "a different token"),
        (with_clients({"token": TOKEN}, {"name": "client 0", "token": f"{TOKEN}2"}), "a different name"),
        (with_clients({"token": TOKEN, "name": "a\r\nX-Other: b"}), "on one line"),
        (with_clients({"token": TOKEN, "readonly": True}), "did you mean readOnly?"),
        (with_clients({"token": TOKEN}) | {"host": None}, "remote.host: is missing"),
        ({"host": "::1", "keyFile": "key.pem"}, "remote.certFile: is missing"),
        ({"host": "::1", "port": 19090}, "expected different ports"),
    ],
)
def test_a_fault_is_named_and_the_token_is_not(load_remote, remote, message):
    with pytest.raises(ConfigurationError) as refused:
        load_remote(remote)
    assert message in str(refused.value)
    assert TOKEN[:-1] not in str(refused.value)


def test_a_file_with_no_token_leaves_a_note_and_a_client_without_one(load_remote, tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "short").write_text(TOKEN[:-1])
    loaded = load_remote(with_clients(*({"tokenFile": name} for name in ("missing", "empty", "short"))))
    assert [client.token for client in loaded.settings.supervisor.remote.clients] == [None] * 3
    for note, said in zip(loaded.notes, ("missing: cannot be read", "empty: is empty", "at least 16"), strict=True):
        assert (said in note, "is not admitted" in note, TOKEN[:-1] in note) == (True, True, False)


@pytest.mark.parametrize("client", [{"token": "${NOT_SET}"}, {"tokenFile": "${NOT_SET}/token"}])
def test_only_a_daemon_needs_the_variables_of_the_listener(load_remote, client):
    loaded = load_remote(with_clients(client), to_serve=False)
    assert (loaded.settings.supervisor.remote.clients[0].token, "NOT_SET" in loaded.notes[0]) == (None, True)
    with pytest.raises(ConfigurationError, match="NOT_SET"):
        load_remote(with_clients(client))

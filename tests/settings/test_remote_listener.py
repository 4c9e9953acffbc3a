"""A token and a certificate stay where they belong."""

from cortex_supervisor.cortex import binary
from cortex_supervisor.settings.changes import apply_reload
from cortex_supervisor.settings.models import Settings
from tests.support.remote import CLIENTS, WRITER


def with_remote(**remote):
    return Settings(supervisor={"remote": remote})


def test_a_variable_that_holds_a_token_does_not_reach_cortex():
    given = binary.environment(with_remote(host="::1", clients=CLIENTS), {}, {"TOKEN": WRITER, "OTHER": "kept"})
    assert ("TOKEN" in given, given["OTHER"]) == (False, "kept")


def test_a_reload_does_not_drop_tls_from_an_address_that_is_to_be_given_up():
    old = with_remote(host="192.0.2.1", certFile="/cert.pem")
    assert apply_reload(old, with_remote(host="::1")).settings == old
    assert apply_reload(old, with_remote(host="192.0.2.1")).settings.supervisor.remote.cert_file is None

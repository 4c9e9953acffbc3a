import pytest

from cortex_supervisor.settings.hosts import is_allowed, is_loopback


@pytest.mark.parametrize(
    "authority",
    [
        "localhost",
        "LOCALHOST:19090",
        "localhost.:19090",
        "127.0.0.1:19090",
        "127.8.9.10",
        "[::1]:19090",
        "[::ffff:127.0.0.1]",
        "http://localhost:3000",
        "https://[::1]",
    ],
)
def test_loopback_is_allowed_however_it_is_spelt(authority):
    assert is_allowed(authority, "127.0.0.1", ())


@pytest.mark.parametrize(
    "authority",
    [
        "other.test",
        "http://other.test:19090",
        "localhost.other.test",
        "127.0.0.1.other.test",
        "localhost@other.test",
        "other.test@localhost",
        "http://other.test/localhost",
        "other.test#@localhost",
        "192.0.2.1",
        "0.0.0.0",
        "[::1",
        "null",
        "",
    ],
)
def test_any_other_name_is_refused(authority):
    assert not is_allowed(authority, "127.0.0.1", ("box.test",))


@pytest.mark.parametrize(
    ("configured", "authority"),
    [
        ("Box.Test", "box.test:19090"),
        ("box.test:19090", "https://BOX.test"),
        ("192.0.2.1", "192.0.2.1:19090"),
        ("2001:DB8::1", "[2001:db8::1]:19090"),
    ],
)
def test_our_own_host_and_the_allowed_ones_pass_in_any_case_and_on_any_port(configured, authority):
    assert is_allowed(authority, configured, ())
    assert is_allowed(authority, "127.0.0.1", (configured,))
    assert not is_allowed(authority, "127.0.0.1", ())


def test_a_client_is_local_only_on_a_loopback_address():
    assert all(map(is_loopback, ["127.0.0.1", "::1", "::ffff:127.0.0.2"]))
    assert not any(map(is_loopback, ["192.0.2.1", "::ffff:192.0.2.1", "::"]))

from cortex_supervisor.settings.changes import AT_DAEMON_START, AT_SPAWN, Reload, apply_reload
from cortex_supervisor.settings.keys import KEYS, SECTIONS
from cortex_supervisor.settings.models import Settings


def test_equal_settings_change_nothing():
    old, new = (Settings(cortex={"authToken": "a"}) for _ in range(2))
    assert apply_reload(old, new) == Reload(old, [], [], [])


def test_keys_that_need_a_new_daemon_keep_their_value_and_their_neighbours_do_not():
    new = Settings(cortex={"port": 1, "autoStart": False}, supervisor={"log": {"format": "json", "level": "debug"}})
    assert apply_reload(Settings(), new) == Reload(
        settings=Settings(cortex={"autoStart": False}, supervisor={"log": {"level": "debug"}}),
        changed=["cortex.port", "cortex.autoStart", "supervisor.log.level", "supervisor.log.format"],
        need_daemon_restart=["cortex.port", "supervisor.log.format"],
        need_cortex_restart=[],
    )


def test_keys_for_the_next_spawn_are_taken_and_named_even_when_secret():
    old, new = (Settings(cortex={"p2p": {"seed": text}}, supervisor={"env": {"A": text}}) for text in "ab")
    keys = ["cortex.p2p.seed", "supervisor.env"]
    assert apply_reload(old, new) == Reload(new, keys, [], keys)


def test_the_lists_of_late_keys_name_only_keys_that_exist():
    assert {*AT_DAEMON_START, *AT_SPAWN} <= {*KEYS, *SECTIONS}

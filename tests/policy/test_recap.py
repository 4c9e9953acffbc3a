import shlex

from cortex_supervisor.policy.deletions import Deletion
from cortex_supervisor.policy.recap import DAY, recap

NOW = 10 * DAY


def outage(ago, message, **figures):
    return {"at": NOW - ago, "kind": "recovery", "level": "warn", "message": message, "figures": figures}


def messages(*incidents):
    return [note["message"] for note in recap(incidents, [], [], NOW)["notes"]]


def test_a_slight_outage_does_not_hide_a_bad_one_and_yesterday_does_not_count():
    incidents = outage(DAY + 1, "Old.", seconds=9000), outage(7200, "Bad.", seconds=90), outage(5, "Slight.", seconds=1)
    assert messages(*incidents) == ["2 outages, 91 s in all. The worst ended 2 h ago. Bad."]


def test_a_quiet_night_with_no_daemon_does_not_hide_failed_requests_nor_they_it():
    assert messages(outage(600, "Night.", seconds=8 * 3600), outage(9, "Failures.", seconds=5, failed=40)) == [
        "2 outages, 8 h in all. The worst ended 9 s ago. Failures.",
        "The longest ended 10 min ago. Night.",
    ]


def test_only_the_part_of_an_outage_that_lies_in_the_day_is_added():
    assert recap([outage(DAY - 60, "Long.", seconds=3 * DAY)], [], [], NOW)["outageSeconds"] == 60


def test_an_outage_that_0_1_0_stored_without_figures_counts():
    old = {"at": NOW - 1, "kind": "recovery", "level": "good", "message": "Recovered: resent 1 write."}
    assert messages(old) == ["One outage, which ended 1 s ago. Recovered: resent 1 write."]


def test_a_clients_name_stays_text_in_the_message_and_one_word_in_the_command():
    name = "-x `cortex-supervisor stop`; $(id) 'a'"
    [note] = recap([], [], [Deletion(name, 41, NOW, {"memories": 30}, {"memories": 2})], NOW)["notes"]
    assert ("`" in note["message"], "deleted 30 of 32 memories" in note["message"]) == (False, True)
    assert shlex.split(note["undo"]) == ["cortex-supervisor", "restore", "--before", "41", f"--client={name}"]

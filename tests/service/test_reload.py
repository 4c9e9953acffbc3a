import signal

from tests.support.api import stored_triples
from tests.support.net import free_port, wait_until


def test_reloads_by_command_and_by_signal_drop_no_request_and_a_bad_file_changes_nothing(make_daemon, writing):
    daemon = make_daemon().start()
    child = daemon.child_pid

    def limit():
        return daemon.status()["journal"]["limit"]

    with writing(daemon.http) as written:
        daemon.configure(supervisor={"journal": {"maxWrites": 5001}})
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: limit() == 5001, what="SIGHUP to take effect")

        daemon.configure(
            cortex={"port": free_port()}, supervisor={"journal": {"maxWrites": 5002}, "env": {"RUST_LOG": "warn"}}
        )
        done = daemon.run("reload")
        assert (done.returncode, limit()) == (0, 5002)
        assert done.stdout.splitlines() == [
            "Now in force: supervisor.journal.maxWrites",
            "In force after `cortex-supervisor restart`: supervisor.env",
            "In force after `cortex-supervisor restart --daemon`: cortex.port",
        ]

        daemon.configure(supervisor={"journal": {"maxWrites": 5003}, "holdMs": "long"})
        refused = daemon.run("reload")
        assert refused.returncode == 1
        assert f"{daemon.config}: supervisor.holdMs: expected" in refused.stderr
        assert "The old settings stay" in refused.stderr

        daemon.config.write_text("{ cortex: ")
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: daemon.log.count("the settings were not reloaded") == 2, what="the second refusal")

    assert (limit(), daemon.child_pid) == (5002, child)
    assert stored_triples(daemon.http) == sorted(written)

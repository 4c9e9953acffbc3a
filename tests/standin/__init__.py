"""The product's stand-in for Cortex, with faults that a test can order.

Control routes, which cost no allowance and meet no fault:

    POST /_standin/faults      a JSON list of rules, which replaces the present ones
    POST /_standin/open/NAME   opens a gate; it stays open until a new list of rules names it
    GET  /_standin/requests    the latest other requests: [{method, target, headers: [[name, value]], body, source}],
                               with the body in base64
    GET  /_standin/process     {pid, argv, environment, descriptors: {number: link target or null}}
    POST /_standin/spew        {bytes, lineBytes}: writes that much to each of stdout and stderr, not all of it UTF-8
    POST /_standin/orphan      starts a helper in a session of its own that holds stdout for 30 s; answers {pid}

A request within its allowance meets the first rule that matches it. Every key of a rule is optional.

    method, path, bodyContains   what to match; `path` is a prefix of the target
    times                        how many requests to match; by default all
    apply                        true: run the real handler first
    gate, delayMs                then wait for that gate to open, and that long
    and then one of these, or else the normal answer:
    status, body, headers        this answer; a body that is not a string is sent as JSON
    reset                        true: reset the connection
    hang                         true: never answer
    exit                         exit with this code, saving nothing
    kill                         true: die of SIGKILL
    raw                          send this Latin-1 text as it is, and close the connection

Environment:

    STANDIN_FAULTS               rules that apply from each start
    STANDIN_TRACE                a file that gains the lines `start PID`, `request METHOD TARGET` and `signal NAME`
    STANDIN_VERSION              the version to report
    STANDIN_START_DELAY_MS       wait this long before listening
    STANDIN_EXIT_AT_START        print a panic and exit with this code
    STANDIN_DIE_AFTER_HEALTH_MS  exit with code 3 this long after the first answer to a health check
    STANDIN_IGNORE_SIGTERM       if set, SIGTERM does nothing
    STANDIN_FORGET               `triples` or `memories`: lose them at start, as a bad upgrade would
    STANDIN_SAVE_MS              how often triples and proofs are saved in the background; by default 500
"""

from pathlib import Path

from cortex_supervisor import standin

_START = f"import sys; sys.path.append({str(Path(__file__).parents[2])!r}); import tests.standin.main"


def install(path, *, version="0.9.1", env=None):
    return standin.install(path, ["-c", _START], {"STANDIN_VERSION": version, **(env or {})})

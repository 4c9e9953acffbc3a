"""Who holds each port, the lock and the database, and how many lanes there are."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import closing, suppress

from cortex_supervisor import client
from cortex_supervisor.doctor.findings import Finding, Installation, Occupants, fault, ok, warning
from cortex_supervisor.errors import ConfigurationError, SupervisorError
from cortex_supervisor.layout import Layout
from cortex_supervisor.ownership.address import Address
from cortex_supervisor.ownership.callers import Callers, uid_of
from cortex_supervisor.ownership.children import Claim
from cortex_supervisor.ownership.lock import Lock
from cortex_supervisor.ownership.orphan import find_orphan
from cortex_supervisor.ownership.ownership import UPSTREAM_HOST, database_holder
from cortex_supervisor.ownership.ports import Occupant, describe_holder, occupant, occupant_for, reachable
from cortex_supervisor.ownership.processes import name_of
from cortex_supervisor.settings.current import Current
from cortex_supervisor.settings.load import Loaded
from cortex_supervisor.upstream.enclosure import Enclosure, needs_network
from cortex_supervisor.upstream.lanes import usable_lanes
from cortex_supervisor.upstream.pool import authority, describe
from cortex_supervisor.words import counted


def unusable_host(host: str) -> Finding | None:
    try:
        family, *_, address = min(socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM))
        socket.create_server(address, family=family).close()
    except OSError as error:
        mend = "Set cortex.host to an address of this machine, such as 127.0.0.1."
        return fault("host_unusable", f"Nothing can listen on {host}: {describe(error)}.", mend)
    return None


def find_occupants(loaded: Loaded) -> Occupants:
    current = Current(loaded.settings, loaded.secrets_dir)
    cortex, supervisor = loaded.settings.cortex, loaded.settings.supervisor
    layout = Layout(cortex.data_dir)

    async def look_at(host: str, port: int) -> Occupant:
        with suppress(SupervisorError):  # A record that cannot be read is reported with the ports.
            if (child := find_orphan(layout)) and current.hides_cortex and port == supervisor.upstream_port:
                return Occupant.CORTEX  # Ours, wherever it listens.
            if not (child and child[1] == port):
                return await occupant_for(layout, Claim(), current, host, port)
        return await occupant(current, host, port)

    async def look() -> Occupants:
        found = await asyncio.gather(
            look_at(cortex.host, cortex.port),
            look_at(UPSTREAM_HOST, supervisor.upstream_port),
            look_at(cortex.host, supervisor.spare_port),
        )
        return Occupants(*found)

    return asyncio.run(look())


def examine_ports(installation: Installation) -> Iterator[Finding]:
    yield _main_port(installation)
    yield _upstream_port(installation)
    yield _spare_port(installation)
    if installation.settings.supervisor.remote.host:
        yield _remote_listener(installation)
    yield _account_guard(installation)
    yield _network_guard(installation)


def _account_guard(installation: Installation) -> Finding:
    accounts = installation.settings.supervisor.accounts
    if accounts == "any":
        return ok('Every local account can use the main port, since supervisor.accounts is "any".')
    with closing(Callers()) as callers:
        if not callers.can_tell:
            message = "Every local account can use the main port, since this system does not tell who connects."
            return warning(
                "accounts_unchecked", message, "Keep secrets in Cortex only if you trust every account here."
            )
    if unknown := [str(each) for each in accounts if uid_of(each) is None]:
        message = f"supervisor.accounts: this machine has no account named {' or '.join(unknown)}."
        return warning("account_unknown", message, "Correct the name. A uid is written without quotes.")
    others = f", and {', '.join(map(str, accounts))}" if accounts else ""
    return ok(f"Of the local accounts, the main port admits only the daemon's and root{others}.")


def _network_guard(installation: Installation) -> Finding:
    settings, status = installation.settings, installation.status
    if not _hides_cortex(installation):
        port = settings.supervisor.upstream_port
        return ok(f"Every local account and web page can reach Cortex on port {port}: supervisor.upstreamPort is set.")
    if not settings.cortex.auto_start:
        return ok("Cortex's own port is not guarded, since cortex.autoStart is false.")
    if status and status["cortex"]["port"]:  # The daemon may have limits that this process has not.
        why = status["cortex"].get("openBecause", "an earlier release started it")
    elif not (why := needs_network(settings)):
        try:
            Enclosure.make().close()
        except OSError as error:
            why = str(error)
    if not why:
        return ok("Cortex gets a network of its own, which no other account and no web page can reach.")
    mend = (
        "Remove that cause, and restart the daemon. Under systemd, first run `cortex-supervisor service install` again."
    )
    if status and status["cortex"]["port"] in (settings.supervisor.upstream_port, settings.cortex.port):
        return warning("cortex_open", f"Every local account and web page can reach Cortex, since {why}.", mend)
    message = f"Other local accounts can reach Cortex, since {why}. Its address is random, to keep web pages out."
    return warning("cortex_open", message, mend)


def _hides_cortex(installation: Installation) -> bool:
    return Current(installation.settings, installation.layout.data).hides_cortex


def _main_port(installation: Installation) -> Finding:
    found, port = installation.occupants.main, installation.settings.cortex.port
    if found is Occupant.NOBODY and (status := installation.status):
        message = f"cortex.port: nothing listens on port {port}; the daemon is at {status['url']}."
        return warning(
            "port_unserved", message, "If the setting has changed, run `cortex-supervisor restart --daemon`."
        )
    if found is Occupant.CORTEX:
        message = f"{_holder('cortex.port', found, port)} Clients bypass the supervisor, so no write is protected."
        return fault("bare_cortex", message, "Stop that Cortex, or what started it. The supervisor then takes over.")
    return _free_or_ours(installation, "cortex.port", found, port) or _taken("cortex.port", found, port)


def _upstream_port(installation: Installation) -> Finding:
    setting, found = "supervisor.upstreamPort", installation.occupants.upstream
    port, spawns = installation.settings.supervisor.upstream_port, installation.settings.cortex.auto_start
    if found is Occupant.NOBODY:
        if spawns or installation.occupants.has_cortex:
            return ok(f"{setting}: port {port} is free.")
        message = f"{setting}: no Cortex listens on port {port}, and cortex.autoStart is false."
        return fault("nothing_to_attach", message, "Start a Cortex on that port, or set cortex.autoStart to true.")
    if (child := find_orphan(installation.layout)) and child[1] != port and _hides_cortex(installation):
        if installation.status:
            return ok(f"{setting} is not set. The daemon's Cortex is PID {child[0]}.")
        message = f"The Cortex of an earlier run is still there (PID {child[0]})."
        return warning("orphan", message, "Start the supervisor, which stops it safely.")
    if child and child[1] == port:
        if installation.status:
            return ok(f"{setting}: port {port} is held by the daemon's Cortex (PID {child[0]}).")
        message = f"{_holder(setting, found, port)} It is the child of an earlier run."
        return warning("orphan", message, "Start the supervisor, which stops it safely.")
    if found is not Occupant.CORTEX and spawns and _hides_cortex(installation):
        return ok(f"{_holder(setting, found, port)} The setting is not set, so our Cortex does not need it.")
    if found is not Occupant.CORTEX:
        return _taken(setting, found, port)
    if not spawns:
        return ok(_holder(setting, found, port))
    message = f"{_holder(setting, found, port)} The supervisor attaches to it, and cannot undo its crashes."
    return warning("attached", message, "Stop it, and the supervisor runs its own.")


def _spare_port(installation: Installation) -> Finding:
    setting, found = "supervisor.sparePort", installation.occupants.spare
    port = installation.settings.supervisor.spare_port
    finding = _free_or_ours(installation, setting, found, port) or _taken(setting, found, port)
    needed = installation.occupants.main is Occupant.CORTEX
    return finding._replace(level="warning") if finding.level == "fault" and not needed else finding


def _remote_listener(installation: Installation) -> Finding:
    from cortex_supervisor.proxy.remote import Gate  # It brings the whole proxy.

    remote = installation.settings.supervisor.remote
    try:
        Gate(remote)
        if installation.status is None:
            with closing(Address(installation.settings)) as address:
                address.take_remote_port()
    except ConfigurationError as error:
        return fault("remote_unusable", str(error), "Mend that, or the daemon cannot start.")
    tls = "with TLS" if remote.cert_file else "without TLS"
    return ok(f"supervisor.remote: port {remote.port} is for {counted(len(remote.clients), 'client')}, {tls}.")


def _free_or_ours(installation: Installation, setting: str, found: Occupant, port: int) -> Finding | None:
    if found is Occupant.NOBODY:
        return ok(f"{setting}: port {port} is free.")
    if found is Occupant.SUPERVISOR and installation.status:
        address = authority(reachable(installation.settings.cortex.host), port)
        with suppress(client.NoAnswer):
            match client.exchange("GET", f"http://{address}/_supervisor/status", client.TIMEOUT):
                case (_, {"pid": pid}) if pid == installation.status["pid"]:
                    return ok(f"{setting}: port {port} is held by the daemon.")
    return None


def _taken(setting: str, found: Occupant, port: int) -> Finding:
    return fault("port_taken", _holder(setting, found, port), f"Stop it, or change {setting}.")


def _holder(setting: str, found: Occupant, port: int) -> str:
    return f"{setting}: {describe_holder(found, port)}."


def examine_lock(installation: Installation) -> Iterator[Finding]:
    path, status = installation.layout.lock, installation.status
    holder, stale_because = Lock(installation.layout).read()
    if stale_because:
        yield warning("lock_stale", f"{path} is stale: {stale_because}.", "Start the supervisor, which reclaims it.")
    elif holder is None:
        yield ok("Nobody holds it.")
    elif status and holder == name_of(status["pid"]):
        yield ok("The daemon holds it.")
    elif installation.occupants.has_cortex:
        mend = "Stop that process if the supervisor is to run Cortex."
        yield warning("lock_shared", f"{holder} holds {path}, and a Cortex is running.", mend)
    else:
        mend = "Stop that process; or if its Cortex uses another port, set cortex.port to that."
        yield fault("lock_held", f"{holder} holds {path}, and no Cortex answers, so none can be started.", mend)


def examine_database(installation: Installation) -> Iterator[Finding]:
    layout = installation.layout
    if installation.occupants.has_cortex or find_orphan(layout):
        yield ok("A Cortex is running.")
    elif held := database_holder(layout):
        mend = "Stop that process; or if it is a Cortex to attach to, set supervisor.upstreamPort to its port."
        yield fault("database_held", f"{held}, so no other Cortex can open it.", mend)
    else:
        yield ok("Nobody holds it.")


def examine_lanes(installation: Installation) -> Iterator[Finding]:
    wanted = installation.settings.supervisor.lanes
    shared = "so all clients share Cortex's 100 requests a minute."
    if wanted == 1:
        yield warning("lanes_off", f"supervisor.lanes is 1, {shared}", "Remove that setting.")
    elif (usable := usable_lanes(wanted)) == 1:
        aliases = "for i in $(seq 2 254); do sudo ifconfig lo0 alias 127.0.0.$i up; done"
        mend = f"Add loopback aliases, then start the daemon again. On macOS, until the next boot: `{aliases}`"
        yield warning("single_lane", f"This machine has one loopback address, {shared}", mend)
    else:
        yield ok(f"{usable:,} loopback addresses can be used, each for 100 requests a minute.")

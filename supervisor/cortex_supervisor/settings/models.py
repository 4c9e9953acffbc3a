"""Every setting, with its default and its meaning. The reference page and the JSON Schema are made from this."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    SecretStr,
    StrictBool,
    TypeAdapter,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel
from pydantic_settings import BaseSettings, InitSettingsSource, SettingsConfigDict

from cortex_supervisor.settings import tokens
from cortex_supervisor.settings.constraints import (
    Address,
    Argument,
    ClientName,
    Count,
    ExtraArgument,
    HeaderValue,
    Host,
    LocalPath,
    Port,
    Positive,
    Seed,
    Url,
    UrlPath,
    VariableName,
    VariableValue,
)

MIB = 1024 * 1024


def _secret_url(url: SecretStr) -> SecretStr:
    try:
        TypeAdapter(Url).validate_python(url.get_secret_value())
    except ValueError:
        raise ValueError("expected a URL such as https://host/path") from None
    return url


class Section(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True, use_attribute_docstrings=True)


class Resilience(Section):
    timeout_ms: Positive = 5000
    """How long one attempt may take."""
    max_retries: Count = 2
    """Attempts after the first."""
    retry_delay_ms: Count = 300
    """Pause before the first retry. It doubles for each later one, plus 0-30 % jitter."""
    circuit_threshold: Positive = 5
    """Failed attempts in a row that open a feature's breaker."""
    circuit_reset_ms: Positive = 30_000
    """How long a breaker stays open before it lets trial requests through."""


class P2p(Section):
    enabled: StrictBool = False
    """Start Cortex with its peer-to-peer flags."""
    port: Annotated[int, Field(strict=True, ge=1024, le=65535)] = 19091
    """The gossip port."""
    seed: Seed | None = None
    """The network's shared name."""
    manual_peers: tuple[Address, ...] = ()
    """Peers to connect to, as `host:port`."""
    mdns: StrictBool = False
    """Find peers on the local network."""


class Dag(Section):
    enabled: StrictBool = True
    """No effect here: it tells Mayros whether to use the DAG routes."""


class Cortex(Section):
    host: Host = "127.0.0.1"
    """Where clients connect. Cortex has no authentication, so anything beyond loopback gets a warning."""
    port: Port = 19090
    """The port where clients connect: the proxy's."""
    binary_path: LocalPath | None = None
    """The Cortex binary. Default: `~/.mayros/bin/aingle-cortex`, then `PATH`."""
    data_dir: LocalPath = Path("~/.mayros/cortex-data")
    """Cortex's data. The supervisor's own files go in `supervisor/` inside it."""
    auto_start: StrictBool = True
    """False: never spawn, only attach to a Cortex that someone else runs."""
    auth_token: HeaderValue | None = None
    """The whole `Authorization` value of the supervisor's own requests. Clients' requests keep their own."""
    require_auth: StrictBool = False
    """No effect here: it tells Mayros to insist on `authToken`."""
    strict_version_check: StrictBool = False
    """Refuse to spawn a Cortex older than 0.6.2, instead of warning."""
    resilience: Resilience = Resilience()
    p2p: P2p = Field(default=P2p(), alias="p2p")
    dag: Dag = Dag()


class Restart(Section):
    max_attempts: Count = 3
    """Restarts in a row before the state is `failed`."""
    backoff_ms: Count = 1000
    """The first restart is immediate, the second waits this long, and each later one twice as long, up to a minute."""
    stable_ms: Positive = 30_000
    """This much health resets the count."""
    retry_failed_ms: Positive = 300_000
    """How long `failed` lasts before a new round of attempts."""


class Health(Section):
    path: UrlPath = "/api/v1/health"
    """Cortex's health route."""
    interval_ms: Positive = 5000
    """Pause between probes."""
    timeout_ms: Positive = 5000
    """How long a probe may take."""
    failures: Positive = 3
    """Probes in a row that are unanswered or say `unhealthy` before Cortex is replaced."""
    start_timeout_ms: Positive = 60_000
    """How long a new child may take to pass its first probe. It doubles after each start that took too long."""
    lock_wait_ms: Count = 15_000
    """How long to wait at start for another process that holds the lock to release it or bring up its Cortex."""


class Stop(Section):
    drain_ms: Count = 10_000
    """Time for requests in flight to finish and queued writes to be delivered."""
    kill_ms: Positive = 10_000
    """Time between SIGTERM and SIGKILL."""


class Check(Section):
    name: Annotated[str, Field(min_length=1)]
    """What status calls this check."""
    url: Url | None = None
    """Passes on a 2xx answer to GET."""
    tcp: Address | None = None
    """`host:port`. Passes when it accepts a connection."""
    command: Annotated[tuple[Argument, ...], Field(min_length=1)] | None = None
    """A program and its arguments, run with no shell. Passes on exit 0."""
    interval_ms: Positive = 30_000
    """Pause between runs. A failing check is retried sooner, backing off up to this."""
    timeout_ms: Positive = 5000
    """How long one run may take."""
    critical: StrictBool = False
    """A failure makes the verdict `unhealthy` instead of `degraded`."""

    @model_validator(mode="after")
    def _has_one_target(self) -> Self:
        if [self.url, self.tcp, self.command].count(None) != 2:
            raise ValueError("expected exactly one of url, tcp and command")
        return self


class Target(Section):
    url: Annotated[SecretStr, AfterValidator(_secret_url)] | None = None
    """Gets each notification as the JSON body of a POST."""
    command: Annotated[tuple[VariableValue, ...], Field(min_length=1)] | None = None
    """A program and its arguments, run with no shell. It gets the same JSON on stdin."""

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if (self.url is None) == (self.command is None):
            raise ValueError("expected exactly one of url and command")
        return self


class Limits(Section):
    connections: Positive = 2048
    """Open client connections. One more gets 503."""
    held_requests: Positive = 1024
    """Requests under way or waiting for Cortex. One more gets 503."""
    held_bytes: Annotated[int, Field(strict=True, ge=MIB)] = 64 * MIB
    """The bodies of those requests, in all. One more gets 503."""
    answer_bytes: Positive = 64 * MIB
    """The largest answer passed on from Cortex. A larger one becomes 502."""


class Journal(Section):
    max_writes: Positive = 250_000
    """Waiting and rejected writes. One more gets 507."""
    max_bytes: Positive = 1024 * MIB
    """The size of the journal's file. Past it, a write gets 507."""
    flush_ms: Positive = 1000
    """How soon Cortex is asked to save delivered triples, so that they can move to the archive."""


class Archive(Section):
    reads: StrictBool = True
    """Answer reads from the archive while Cortex cannot. With false they find nothing."""
    keep_days: Positive = 30
    """How long the archive remembers what has been deleted. Only days on which the daemon runs count."""


class Traces(Section):
    keep_days: Positive | None = None
    """Traces are deleted this long after they were stored, or never if it is null. `restore` can undo that."""


class Backup(Section):
    folder: LocalPath | None = Path("~/.local/state/cortex-supervisor/backups")
    """Where the daemon makes backups, or null for none. The default follows `XDG_STATE_HOME`."""
    interval_ms: Positive = 86_400_000
    """Time between them. None is made while nothing has changed, and one that was missed is made afterwards."""
    keep: Positive = 7
    """How many to keep. Up to two more stay if they hold over twice as much as the newest."""


class Memories(Section):
    max_entries: Positive = 100_000
    """How many memories Cortex holds before it evicts some."""
    max_bytes: Positive = 256 * MIB
    """How large they may be in all, as Cortex counts it: their text, and about 200 bytes each."""


class Update(Section):
    release_url: Url = "https://api.github.com/repos/ApiliumCode/aingle"
    """The GitHub API address of the repository that `update --latest` reads."""
    keep_backups: Positive = 2
    """Backups of Cortex's files to keep."""
    max_bytes: Positive = 512 * MIB
    """The largest download, and the largest binary unpacked from it."""


class Log(Section):
    level: Literal["debug", "info", "warning", "error"] = "info"
    """The least severe entry to log."""
    format: Literal["auto", "json", "text"] = "auto"
    """`auto` is text on a terminal and JSON elsewhere."""


class RemoteClient(Section):
    name: ClientName
    """What the archive calls this client."""
    token: SecretStr | None = None
    """At least 16 characters, or `${NAME}` for the value of that variable."""
    token_file: LocalPath | None = None
    """A file that holds the token, instead."""
    read_only: StrictBool = False
    """Anything but a known read gets 403."""
    _lack: tokens.Lacking | None = PrivateAttr(None)

    @property
    def lack(self) -> tokens.Lacking | None:
        """Why it has no token, and so is not admitted."""
        return self._lack

    def with_its_token(self) -> Self:
        token = tokens.resolve(None if self.token is None else self.token.get_secret_value(), self.token_file)
        client = self.model_copy(update={"token": SecretStr(token) if isinstance(token, str) else None})
        client._lack = None if isinstance(token, str) else token
        return client


class Remote(Section):
    host: Host | None = None
    """Where clients with a token connect, such as `0.0.0.0`. With none, there is no such listener."""
    port: Port = 19094
    """Its port."""
    cert_file: LocalPath | None = None
    """A certificate chain in PEM form. With one, the listener speaks TLS only."""
    key_file: LocalPath | None = None
    """The certificate's key, unless `certFile` holds that too."""
    clients: tuple[Annotated[RemoteClient, AfterValidator(RemoteClient.with_its_token)], ...] = ()
    """Who may connect."""

    @field_validator("clients")
    @classmethod
    def _can_be_told_apart(cls, clients: tuple[RemoteClient, ...]) -> tuple[RemoteClient, ...]:
        pairs = combinations(clients, 2)
        if any(one.name == other.name or (one.token and one.token == other.token) for one, other in pairs):
            raise ValueError("expected a different name and a different token for each client")
        return clients


def _accounts(value: object) -> object:
    def is_account(each: object) -> bool:
        return (type(each) is int and each >= 0) or (isinstance(each, str) and each != "")

    if value == "any" or (isinstance(value, list | tuple) and all(map(is_account, value))):
        return value
    raise ValueError('expected a list of names or uids, such as ["agent", 1001], or "any"')


class Supervisor(Section):
    upstream_port: Port = 19092
    """Set it to have Cortex listen on this port of 127.0.0.1, open to every local account. Unset, our Cortex has no
    open port, and the default is only where we look for one to attach to."""
    spare_port: Port = 19093
    """The proxy's port while a bare Cortex holds `cortex.port`."""
    extra_args: tuple[ExtraArgument, ...] = ()
    """More arguments for Cortex."""
    env: dict[VariableName, VariableValue] = {}
    """More environment variables for Cortex."""
    allowed_hosts: tuple[str, ...] = ()
    """Names accepted in `Host` and `Origin` besides loopback's."""
    accounts: Annotated[tuple[str | int, ...] | Literal["any"], BeforeValidator(_accounts)] = ()
    """Local accounts, by name or uid, that may use the main port besides our own and root; or `"any"`."""
    lanes: Annotated[int, Field(strict=True, ge=1, le=60_000)] | None = None
    """Loopback addresses to connect from, each with its own 100 requests a minute. Unset, there are 4,096, and more
    as they are needed. 1 turns that off."""
    hold_ms: Count = 3000
    """All the waiting that one request may do before it degrades."""
    retry_unsafe_writes: StrictBool = False
    """Also resend writes whose repeat does harm, as Mayros does."""
    dialect: Literal["auto", "cortex", "mayros"] = "auto"
    """Who gets the shapes that Mayros expects: Mayros's own names and requests, nobody, or every client."""
    protected_names: tuple[Annotated[str, Field(min_length=1)], ...] = (
        ":secret:",
        ":apikey:",
        ":acl:",
        ":fuel:",
        ":permission:",
        ":venture:",
    )
    """A subject or predicate with one of these in it is served in an outage only while the archive is sure."""
    restart: Restart = Restart()
    health: Health = Health()
    stop: Stop = Stop()
    checks: tuple[Check, ...] = ()
    """Canaries for things that Cortex's clients depend on. They change the verdict and nothing else."""
    notify: tuple[Target, ...] = ()
    """Who is told of trouble and of its end. Each is treated as a secret."""
    limits: Limits = Limits()
    journal: Journal = Journal()
    archive: Archive = Archive()
    memories: Memories = Memories()
    traces: Traces = Traces()
    backup: Backup = Backup()
    update: Update = Update()
    log: Log = Log()
    remote: Annotated[Remote, BeforeValidator(lambda block: {} if block is None else block)] = Remote()

    @field_validator("checks")
    @classmethod
    def _names_are_unique(cls, checks: tuple[Check, ...]) -> tuple[Check, ...]:
        names = [check.name for check in checks]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"expected a different name for each check, but {name!r} is repeated")
        return checks


class Settings(BaseSettings):
    model_config = SettingsConfigDict(extra="forbid", frozen=True, case_sensitive=True, env_prefix="CORTEX_SUPERVISOR_")

    cortex: Cortex = Cortex()
    supervisor: Supervisor = Supervisor()

    @classmethod
    def layered(cls, trees: Sequence[dict[str, Any]]) -> Self:
        """Later values win. Objects merge key by key, and lists are replaced whole."""
        sources = tuple(InitSettingsSource(cls, tree) for tree in reversed(trees))
        return cls(_build_sources=(sources, {}))  # type: ignore[call-arg]

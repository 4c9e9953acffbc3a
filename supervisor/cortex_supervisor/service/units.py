"""The text of the unit files: the shipped templates, filled in by systemd's rules for quoting."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.launch.units import UNIT
from cortex_supervisor.service.installation import Installation

_PACKAGE = Path(__file__).parent
_TEMPLATES = _PACKAGE / "templates" if (_PACKAGE / "templates").is_dir() else _PACKAGE.parents[2] / "systemd"
"""In the wheel, or at the top of a checkout."""
_SHARED_TMP = ("/tmp", "/var/tmp")
_PLACEHOLDER = re.compile(r"([\w-]+=:?)@([A-Z_]+)@")
_UNWRITABLE = re.compile(r"[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


class Names(NamedTuple):
    """Of one service's units."""

    service: str
    socket: str

    @classmethod
    def of(cls, name: str | None) -> "Names":
        return cls.beside(UNIT.replace(".", f"-{name}.") if name else UNIT)

    @classmethod
    def beside(cls, service: str) -> "Names":
        return cls(service, f"{Path(service).stem}.socket")


def service_unit(installation: Installation, names: Names, *, user: bool, socket: bool) -> str:
    if re.search(r"""["'\\]""", str(installation.python)):
        raise SupervisorError(
            f"systemd cannot run {installation.python}, because the path has a quote or a backslash. "
            "Install cortex-supervisor in another folder."
        )
    data = str(installation.data)
    # A private /tmp would hide whatever of the installation lives there.
    shared_tmp = any(path.resolve().is_relative_to(tmp) for path in installation.paths for tmp in _SHARED_TMP)
    writable = [*installation.writable, *(_SHARED_TMP if shared_tmp else ())]
    return _fill(
        f"{'user' if user else 'system'}/{UNIT}",
        # Only `ensure` reads this, and as it stands. The slash shields an end that would be cut or join two lines.
        DATA_DIR=[f"{data}/" if re.search(r"[\s\\]$", data) else data],
        RUN=[_words(installation.command("run"))],
        RELOAD=[_words(installation.command("reload"))],
        ENVIRONMENT=_assignments(installation.environment),
        SOCKET=[names.socket] if socket else [],
        IDENTIFIER=[Path(names.service).stem],
        USER=[installation.account.name],
        MOUNTS=[_words([data])],
        PRIVATE_TMP=["no" if shared_tmp else "yes"],
        WRITABLE=[_words([f"-{folder}"]) for folder in writable],
    )


def socket_unit(addresses: Sequence[str]) -> str:
    return _fill("cortex-supervisor.socket", ADDRESS=[address.replace("%", "%%") for address in addresses])


def _fill(template: str, **values: Sequence[str]) -> str:
    """A line that has a placeholder is written once for each of its values, which may be never."""
    lines: list[str] = []
    for line in (_TEMPLATES / template).read_text(encoding="utf-8").splitlines():
        found = _PLACEHOLDER.fullmatch(line)
        lines += [found[1] + value for value in values[found[2]]] if found else [line]
    for line in lines:
        if _UNWRITABLE.search(line):
            raise SupervisorError(
                f"a unit file cannot hold {line!r}, which has a control character or is not UTF-8. Rename that path."
            )
    return "\n".join([*lines, ""])


def _assignments(environment: Mapping[str, str]) -> list[str]:
    return [_words([f"{name}={value}"]) for name, value in environment.items()]


def _words(words: Iterable[str]) -> str:
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    if re.fullmatch(r"[\w./:=-]+", word):
        return word
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'

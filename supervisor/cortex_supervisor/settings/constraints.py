"""The kinds of value that settings take. Each error says what was expected and never repeats the value."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

from cortex_supervisor.settings.layers import is_path

_HOST_NAME = re.compile(r"(?![\d.]+$)[\w-]+(\.[\w-]+)*\.?", re.ASCII)
_FLAGS_WE_OWN = {
    "--host": "use cortex.host",
    "-h": "use cortex.host",
    "--public": "use cortex.host",
    "--port": "use supervisor.upstreamPort",
    "-p": "use supervisor.upstreamPort",
    "--db": "use cortex.dataDir",
    "--memory": "Cortex would lose every write when it stops",
    "--mcp": "Cortex would not listen on a port",
    "--version": "Cortex would exit at once",
    "-V": "Cortex would exit at once",
    "--help": "Cortex would exit at once",
}


def _matching(pattern: str, expected: str) -> AfterValidator:
    def check(value: str | SecretStr) -> str | SecretStr:
        text = value if isinstance(value, str) else value.get_secret_value()
        if not re.fullmatch(pattern, text):
            raise ValueError(f"expected {expected}")
        return value

    return AfterValidator(check)


def _host(text: str) -> str:
    if _HOST_NAME.fullmatch(text):
        return text
    try:
        return str(ipaddress.ip_address(text.removeprefix("[").removesuffix("]")))
    except ValueError:
        raise ValueError("expected an IP address or a host name, with no scheme or port") from None


def _address(text: str) -> str:
    found = re.fullmatch(r"(?:\[[\w:.%]+\]|[\w.-]+):(\d{1,5})", text, re.ASCII)
    if not found or not 1 <= int(found[1]) <= 65535:
        raise ValueError("expected host:port or [IPv6 address]:port, with a port from 1 to 65535")
    return text


def _url(text: str) -> str:
    try:
        valid = re.fullmatch(r"https?://\S+", text) and (url := urlsplit(text)).hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ValueError("expected a URL such as http://host:port/path")
    return text


def _path(value: object) -> object:
    if isinstance(value, str) and not is_path(value):
        raise ValueError("expected a path")
    return value


def _extra_argument(text: str) -> str:
    flag = text.partition("=")[0]
    if flag in _FLAGS_WE_OWN:
        raise ValueError(f"{flag} is not allowed here: {_FLAGS_WE_OWN[flag]}")
    return text


_NO_NUL = _matching(r"[^\0]*", "text with no NUL character")

# The cap is JavaScript's largest exact integer. It also fits a float and an SQLite column.
Count = Annotated[int, Field(strict=True, ge=0, lt=2**53)]
Positive = Annotated[int, Field(strict=True, ge=1, lt=2**53)]
Port = Annotated[int, Field(strict=True, ge=1, le=65535)]
Host = Annotated[str, AfterValidator(_host)]
Address = Annotated[str, AfterValidator(_address)]
Url = Annotated[str, AfterValidator(_url)]
UrlPath = Annotated[str, _matching(r"/[!-~]*", "a path that starts with / and has no spaces")]
LocalPath = Annotated[Path, BeforeValidator(_path)]
Argument = Annotated[str, _NO_NUL]
ExtraArgument = Annotated[Argument, AfterValidator(_extra_argument)]
VariableName = Annotated[str, _matching(r"[^=\0]+", "a variable name with no =")]
VariableValue = Annotated[SecretStr, _NO_NUL]
ClientName = Annotated[
    str,
    _matching(r"(?!\s)[^\0-\x1f\x7f-\x9f]{1,100}(?<!\s)", "1 to 100 characters on one line, with no space at an end"),
]
HeaderValue = Annotated[SecretStr, _matching(r"[ -~]*", "one line of ASCII text")]
Seed = Annotated[SecretStr, _matching(r"[A-Za-z0-9_-]+", "only letters, digits, - and _")]

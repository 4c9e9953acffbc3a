"""Settings from `CORTEX_SUPERVISOR_*` variables."""

from collections.abc import Mapping

from pydantic import TypeAdapter, ValidationError

from cortex_supervisor.errors import ConfigurationError
from cortex_supervisor.settings.documents import Unusable, parse
from cortex_supervisor.settings.keys import KEYS, nearest
from cortex_supervisor.settings.layers import CONFIG_VARIABLE, PREFIX, Layer, anchor_paths, nest

_BY_VARIABLE = {key.variable: key for key in KEYS.values()}
_CHILD_VARIABLE = KEYS["supervisor.env"].variable + "__"


def variable_layers(environ: Mapping[str, str]) -> list[Layer]:
    """One layer for each variable. An empty one counts as unset."""
    return [
        Layer(name, anchor_paths(_values(name, text)))
        for name, text in sorted(environ.items())
        if name.startswith(PREFIX) and name != CONFIG_VARIABLE and text
    ]


def _values(name: str, text: str) -> dict[str, object]:
    if name.startswith(_CHILD_VARIABLE):
        return nest(("supervisor", "env", name.removeprefix(_CHILD_VARIABLE)), text)
    if name not in _BY_VARIABLE:
        raise ConfigurationError(f"{name}: unknown variable; {_suggestion(name)}")
    key = _BY_VARIABLE[name]
    return nest(key.path, _convert(text, key.field.default))


def _convert(text: str, default: object) -> object:
    """Reads `text` as the default's type. What does not fit stays text, for validation to refuse."""
    match default:
        case bool() | int():
            try:
                return TypeAdapter(type(default)).validate_strings(text.strip())
            except ValidationError:
                return text
        case tuple() | dict():
            example = "{ NAME: 'value' }" if isinstance(default, dict) else "['one', 'two']"
            try:
                return parse(text, f"expected JSON5 such as {example}")
            except ConfigurationError as error:
                return Unusable(str(error))
        case _:
            return text


def _suggestion(name: str) -> str:
    # Leaving out the section is as common a slip as a wrong letter, so every ending of a name is a candidate.
    endings = {
        "__".join(key.attributes[start:]): variable
        for variable, key in reversed(_BY_VARIABLE.items())
        for start in range(len(key.attributes))
    } | {"config": CONFIG_VARIABLE}
    close = nearest(name.removeprefix(PREFIX), endings)
    return f"did you mean {endings[close]}?" if close else f"expected a name such as {KEYS['cortex.port'].variable}"

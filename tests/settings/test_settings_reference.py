import json

import pytest

from cortex_supervisor.settings.keys import KEYS
from tools import reference


@pytest.fixture
def root(tmp_path):
    for name in reference.FILES:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"Before.\n{reference.BEGIN}\nstale\n{reference.END}\nAfter.\n")
    return tmp_path


def test_check_fails_and_changes_nothing_until_the_files_are_written(root, capsys):
    assert reference.main(["--check"], root) == 1
    assert "docs/settings.md is out of date" in capsys.readouterr().err
    assert "stale" in (root / "docs/settings.md").read_text()
    assert reference.main([], root) == 0
    assert reference.main(["--check"], root) == 0


def test_the_page_keeps_its_own_text_and_has_each_key_under_its_section(root):
    reference.main([], root)
    page = (root / "docs/settings.md").read_text()
    assert page.startswith("Before.\n")
    assert page.endswith("\nAfter.\n")
    for key in KEYS.values():
        [_, section] = page.split(f"### `{'.'.join(key.path[:-1])}`")
        assert f"| `{key.path[-1]}` |" in section.partition("###")[0]
        assert key.field.description, f"{key.name} has no docstring"


def test_the_schema_spells_keys_as_files_do_and_allows_no_others(root):
    reference.main([], root)
    schema = json.loads((root / "config/settings.schema.json").read_text())
    assert set(schema["properties"]) == {"$schema", "cortex", "supervisor"}
    assert schema["$defs"]["Supervisor"]["properties"]["upstreamPort"]["maximum"] == 65535
    assert all(model["additionalProperties"] is False for model in (schema, *schema["$defs"].values()))

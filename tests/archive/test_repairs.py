import pytest

from cortex_supervisor.archive.repairs import Repairs
from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.incidents import Incidents

REPAIRED = "Cortex's proofs were repaired from the archive:"


@pytest.mark.parametrize(
    ("found", "resent", "told"),
    [
        (Repairs(), 0, []),
        (Repairs(put_back=2, deleted_again=1), 3, []),
        (Repairs(put_back=1000, deleted_again=1), 0, [f"{REPAIRED} 1,000 put back, 1 deleted again."]),
        (Repairs(put_back=1, beyond_repair=1), 1, [f"{REPAIRED} 1 not restorable."]),
        (Repairs(deleted=2), 0, ["The archive took in what others did to the proofs: 2 deleted."]),
    ],
)
def test_only_a_loss_of_more_than_was_unsaved_is_a_repair(tmp_path, found, resent, told):
    incidents = Incidents(tmp_path / "incidents.json")
    assert found.resent_or_reported(Store.PROOFS, incidents, unsaved=3) == resent
    assert [incident["message"] for incident in incidents.recent] == told

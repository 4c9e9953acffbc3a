import pytest

from cortex_supervisor.archive.lineage import Evidence, Lineage, Missing

SAME, MOVED_ON, BROKEN = Lineage


@pytest.mark.parametrize(
    ("evidence", "needs_a_listing", "missing"),
    [
        pytest.param(Evidence(SAME, clean_stop=True), False, Missing.ASK, id="the usual start"),
        pytest.param(Evidence(MOVED_ON, watched=True), False, Missing.ASK, id="our own child crashed"),
        pytest.param(Evidence(MOVED_ON, clean_stop=True), True, Missing.DELETED, id="a bare Cortex after a stop"),
        pytest.param(Evidence(MOVED_ON), True, Missing.ASK, id="a bare Cortex, or our last writes, after a kill"),
        pytest.param(Evidence(BROKEN, clean_stop=True), True, Missing.LOST, id="an older copy"),
        pytest.param(Evidence(SAME, unknown_effect=True), True, Missing.DELETED, id="a sandbox was deleted"),
        pytest.param(Evidence(BROKEN, unknown_effect=True), True, Missing.LOST, id="that, and then a loss"),
        pytest.param(Evidence(SAME, is_telling=False, clean_stop=True), False, Missing.LOST, id="no history"),
        pytest.param(Evidence(SAME, is_telling=False, unknown_effect=True), True, Missing.LOST, id="nor any effect"),
        pytest.param(Evidence(MOVED_ON, is_telling=False, clean_stop=True), True, Missing.ASK, id="any graph's tip"),
    ],
)
def test_a_loss_is_told_from_a_change(evidence, needs_a_listing, missing):
    assert (evidence.needs_a_listing, evidence.missing) == (needs_a_listing, missing)

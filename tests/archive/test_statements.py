"""The archive's connection keeps each statement that it has compiled, so there must be few."""

from cortex_supervisor.sqlite import in_few_sizes


def test_any_number_of_rows_goes_in_order_in_runs_of_nine_lengths():
    lengths = set()
    for count in range(600):
        runs = list(in_few_sizes(range(count), 256))
        assert [row for run in runs for row in run] == list(range(count))
        lengths.update(map(len, runs))
    assert lengths == {2**power for power in range(9)}

from cortex_supervisor.policy.refusals import IN_A_ROW, REMEMBERED_SECONDS, Refusals


def test_only_one_refusal_again_and_again_lasts_and_silence_ends_it(clock):
    refusals = Refusals(clock)
    for number in range(IN_A_ROW):
        refusals.note("stuck", "route", 413)
        refusals.note("stuck", "route", 503)
        refusals.note("exploring", "route", (400, 422)[number % 2])
        refusals.note("deleting", "route", 404)
    assert [streak.client for streak in refusals.lasting()] == ["stuck"]
    clock.advance(REMEMBERED_SECONDS)
    assert refusals.lasting() == []


def test_many_names_take_bounded_room(clock):
    refusals = Refusals(clock)
    for number in range(1000):
        refusals.note(str(number), "route", 400)
    assert len(refusals.streaks) < 100

"""A sample of the tests of the guarantees, unchanged, on Chat Completions and Responses."""

import pytest

from tests.runs.actions import test_consent as consent
from tests.runs.doors import test_budgets as budgets
from tests.runs.doors import test_effects as effects
from tests.runs.history import test_replay_and_forks as history

SAMPLE = [
    consent.test_what_was_approved_is_sent_once_without_asking_the_model_again,
    consent.test_each_call_of_a_mixed_turn_gets_one_truthful_result,
    effects.test_a_crash_during_the_first_write_leaves_the_second_unsent_and_not_unknown,
    budgets.test_reauthorizing_continues_where_the_run_stopped,
    history.test_a_fork_knows_of_later_effects_and_repeats_none_without_a_person,
    # This one compacts, too.
    pytest.param(
        history.test_every_rebuilt_request_is_the_one_that_the_model_received,
        marks=pytest.mark.slow,
    ),
]


@pytest.mark.parametrize(("api", "route"), [("chat", "chat/completions"), ("responses",) * 2])
@pytest.mark.parametrize("guarantee", SAMPLE)
def test_a_guarantee_holds(world, guarantee, api, route):
    world.use_api(api)
    guarantee(world)
    assert set(world.model.paths) == {f"/v1/{route}"}

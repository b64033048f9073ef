from typing import get_args

import pytest

from reactune.config.data import CurateSettings, SkippableFilter
from reactune.curation.filters import built_in_filters, enabled_filters
from reactune.curation.filters.leaks import HeldOut

COMPARE_RUNS = ("near_duplicate", "lucky_habit")
SKIPPABLE = [name for name in get_args(SkippableFilter) if name not in COMPARE_RUNS]


@pytest.mark.parametrize("switch", [{"keep_ambiguous": True}, *({"skip": n} for n in SKIPPABLE)])
def test_each_switch_turns_off_one_registered_filter(switch):
    arguments = CurateSettings(**switch), HeldOut([]), None
    assert len(enabled_filters(*arguments)) == len(built_in_filters(*arguments)) - 1


def test_the_reference_lists_every_filter_that_can_be_skipped():
    description = CurateSettings.model_fields["skip"].description
    assert [name for name in get_args(SkippableFilter) if f"`{name}`" not in description] == []

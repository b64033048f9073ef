import pytest

from reactune.cli.gateway import _describe_mode
from reactune.core.percent import format_setting


@pytest.mark.parametrize(
    ("share", "text"), [(0.1, "10%"), (0.025, "2.5%"), (0.07, "7%"), (0.001, "0.1%"), (1, "100%")]
)
def test_a_setting_is_shown_as_it_was_given(share, text):
    assert format_setting(share) == text
    assert _describe_mode("canary", share) == f"canary for {text} of runs"

import pytest

from support.manual import code_blocks, follow

pytestmark = [pytest.mark.slow, pytest.mark.downloads]

PAGE = "docs/tutorial.md"


def test_the_tutorial_runs_and_prints_what_it_shows(tmp_path):
    output = follow(PAGE, tmp_path)
    ((_, shown),) = code_blocks(PAGE, "text")
    assert shown in output
    assert "accuracy 100%" in output
    summaries = [line for line in output.splitlines() if line.startswith("trust predicted 4 rows")]
    assert len(summaries) == 2 and summaries[0] == summaries[1]

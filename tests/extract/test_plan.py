import numpy as np
import pytest

from trustfuse.core.conditions import Condition, Needs
from trustfuse.core.hashing import digest_json
from trustfuse.core.rows import DIGEST, Rows, Task
from trustfuse.extract.plan import _IndexPlan


@pytest.mark.parametrize("distinct_texts", [600, 1])
def test_the_corruption_sample_is_random_where_the_first_modality_repeats(distinct_texts):
    numbers = np.arange(600)
    labels = numbers // 200
    inputs = {"site": labels, "text": numbers % distinct_texts}
    digests = {
        name: np.array([*map(digest_json, v.tolist())], DIGEST) for name, v in inputs.items()
    }
    kinds, splits = {"site": "numeric", "text": "text"}, np.full(600, "test")
    rows = Rows(Task(("a", "b", "c")), kinds, numbers.astype(str), numbers, splits, labels, digests)
    plan = _IndexPlan.of(rows, Needs(("test",), (Condition("text", "typos", 0.1),)), 150)
    sizes = np.bincount(labels[plan.sampled], minlength=3)
    assert sizes.sum() == 150 and sizes.min() > 35

"""Every protocol and the report, on projects of awkward shapes."""

from dataclasses import replace

import numpy as np
import pytest

from support import synthetic
from support.benches import evaluated_project, small_bench, train_bench, with_test
from trustfuse.core.rows import UNKNOWN
from trustfuse.evaluate.protocol import PROTOCOLS
from trustfuse.evaluate.report.build import build_report
from trustfuse.evaluate.report.results import Study

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

PAIRWISE = {"conflict", "disagreement", "replacement"}


def one_seed(**task):
    return small_bench(seeds=(0,), **task)


def with_holes(rows):
    number = np.arange(len(rows))
    return synthetic.without(
        synthetic.without(rows, "image", number % 3 == 0), "text", number % 4 == 0
    )


def six_with_absences():
    bench = one_seed(widths=(4,) * 6, classes=2)
    return replace(
        with_test(bench, with_holes(bench.test)), all_validation=with_holes(bench.validation)
    )


def multilabel():
    test = with_holes(synthetic.blobs(80, multilabel=True))
    test.targets[::5], test.targets[1::2, 0] = UNKNOWN, UNKNOWN
    return train_bench(synthetic.training_data(80, multilabel=True), test, seeds=(0,), metric="map")


def few_rows(count, **changes):
    bench = one_seed()
    return with_test(bench, replace(bench.test.take(np.arange(count)), **changes))


SHAPES = {
    "one modality": (lambda: one_seed(widths=(6,)), PAIRWISE),
    "six modalities with absences": (six_with_absences, set()),
    "300 classes": (lambda: one_seed(classes=300), set()),
    "multi-label with unknowns": (multilabel, {"replacement"}),
    "one test row": (lambda: few_rows(1), {"conflict", "replacement"}),
    "no test row": (lambda: few_rows(0), set(PROTOCOLS.names())),
    "no test label": (lambda: few_rows(9, targets=np.full(9, UNKNOWN)), {"risk", "replacement"}),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.slow
def test_every_protocol_scores_or_says_why_not_and_the_report_builds(shape, tmp_path):
    make, inapplicable = SHAPES[shape]
    protocols = {name: {} for name in PROTOCOLS.names() if name != "cost"}
    protocols |= {"missing": {"modalities": ["image"]}, "ablation": {"conditions": []}}
    protocols["corruption"] = {"conditions": ["image:gaussian:1", "image:mask:0.5"]}
    project = evaluated_project(tmp_path, make(), protocols)
    results = Study.read(project).results
    empty = {result.name for result in results if not result.found["scores"]}
    assert empty == (inapplicable | {"barrier", "natural-conflict"}) & set(protocols)
    printed, page = build_report(project), project.report_file.read_text()
    assert "concat" in printed
    assert page.count("This protocol does not apply.") == len(empty)
    assert not {"nan", "None", "inf"} & set(printed.split())

"""The audit tells planted faults apart."""

import csv
import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from support.projects import Sandbox
from support.synthetic import blobs, without
from trustfuse.audit.duplicates import find_duplicates, has_placeholder
from trustfuse.audit.findings import KINDS, audit_rows
from trustfuse.core.errors import UserError
from trustfuse.core.rows import UNKNOWN
from trustfuse.fuse.training.settings import TrainSettings
from trustfuse.pipeline.audit import audit
from trustfuse.pipeline.stages import audit as stage

PLANTED = dict(zip(KINDS, np.arange(32).reshape(4, 8), strict=True))


@cache
def audited():
    rows = blobs(300, classes=6, widths=(16, 12, 10), noise=0.5)
    labels, values = rows.targets.copy(), rows.latents.values
    wrong, mismatched, damaged, copies = PLANTED.values()
    rows.targets[wrong] = (labels[wrong] + 1) % 6
    donors = [200 + np.argmax(labels[200:] == (labels[row] + 2) % 6) for row in mismatched]
    values["text"][mismatched] = values["text"][donors]
    values["image"][damaged] += np.random.default_rng(0).normal(scale=4, size=(8, 16))
    for column in (*values.values(), rows.targets):
        column[copies] = column[copies + 100]
    rows.targets[50] = UNKNOWN
    found = audit_rows(without(rows, "audio", np.arange(300) > 280), {}, TrainSettings())
    return list(found.ranked()), labels


@pytest.mark.parametrize("kind", KINDS)
def test_a_planted_fault_is_its_rows_first_finding(kind):
    first = {found.id: found.finding for found in reversed(audited()[0])}
    assert sum(first.get(str(row)) == kind for row in PLANTED[kind]) >= 7


def test_findings_are_ranked_and_few_clean_rows_are_flagged():
    findings, _ = audited()
    assert [found.score for found in findings] == sorted((f.score for f in findings), reverse=True)
    guilty = {*range(32), *(PLANTED["duplicate"] + 100)}
    assert sum(found.score > 0.5 and int(found.id) not in guilty for found in findings) <= 8
    assert ("50", "wrong_label") not in {found[:2] for found in findings}


def test_details_name_the_label_the_modality_and_the_duplicate():
    findings, labels = audited()
    details = {found[:2]: found.detail for found in findings}
    assert f"suggest class {labels[0]} " in details["0", "wrong_label"]
    assert details["8", "mismatched_pair"] == "text does not match the others"
    assert details["16", "damaged_input"] == "image looks damaged"
    assert details["24", "duplicate"] == "the same inputs as row 124"


def test_one_flipped_label_of_several_is_named():
    rows = blobs(200, multilabel=True, noise=0.2)
    rows.targets[0, 1] ^= 1
    ranked = audit_rows(rows, {}, TrainSettings()).ranked()
    top = next(found for found in ranked if found.finding == "wrong_label")
    assert top.id == "0"
    assert top.detail.startswith(f"{'remove' if rows.targets[0, 1] else 'add'} class 1")


def test_near_copies_are_found_among_many_rows():
    rows = blobs(5000, widths=(40, 30))
    for values in rows.latents.values.values():
        values[:50] = values[50:100] + np.random.default_rng(0).normal(0, 0.05, values[:50].shape)
    nearest, _, scores = find_duplicates(rows)
    np.testing.assert_array_equal(nearest[:50], np.arange(50, 100))
    assert scores[:100].min() > 0.5 > scores[100:].max()


def test_an_input_that_unrelated_rows_share_is_set_aside_unless_most_rows_repeat_one():
    rows = blobs(100)
    rows.latents.values["image"][[3, 40, 77]] = 0
    rows.latents.values["text"][:] = rows.targets[:, None]
    assert np.flatnonzero(has_placeholder(rows)).tolist() == [3, 40, 77]


def test_too_few_groups_are_refused():
    with pytest.raises(UserError, match="at least 20 groups"):
        audit_rows(replace(blobs(), groups=np.arange(240) % 5), {}, TrainSettings())


@pytest.mark.slow
def test_a_project_is_audited_in_every_split_and_its_table_is_never_overwritten(tmp_path):
    sandbox = Sandbox.make(tmp_path)
    table = sandbox.read_table()
    sandbox.write_table([*table, table[0] | {"id": "=again"}])
    with sandbox.params() as params:
        params["extract"]["damage"] = ["photo:gaussian:1"]
    sandbox.extract()
    out = tmp_path / "audit.csv"
    out.write_text("id,finding,score,detail\nstale\n")
    assert "Audited 61 rows" in audit(sandbox.project, out)
    with out.open() as file:
        listed = {(line["id"], line["finding"]) for line in csv.DictReader(file)}
    assert {("'=again", "duplicate"), (table[0]["id"], "duplicate")} <= listed
    with pytest.raises(UserError, match="not an earlier audit"):
        audit(sandbox.project, sandbox.root / "table.csv")

    with sandbox.params() as params:
        params["report"]["audit_rows"] = 100
    stage.audit(sandbox.project)
    shown = json.loads(sandbox.project.audit_file.read_text())["rows"]
    (duplicate,) = (row for row in shown if (row["id"], row["finding"]) == ("=again", "duplicate"))
    assert sum(duplicate["trust"].values()) == pytest.approx(1, abs=0.01)
    with sandbox.params() as params:
        params["report"]["audit_rows"] = 5
    assert "at least 20 groups" in stage.audit(sandbox.project)

"""`predict` on a table of columns: each row stands alone, and a bad cell stops only its row."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import trustfuse
from trustfuse.core.hashing import digest_json
from trustfuse.core.project import Project
from trustfuse.data.new_rows import new_samples
from trustfuse.inference.loading import LoadedModel
from trustfuse.inference.unusual_columns import unusual_columns
from trustfuse.pipeline.data_section import table_section
from trustfuse.pipeline.scaffold import init
from trustfuse.pipeline.stages.extract import extract
from trustfuse.pipeline.stages.prepare import prepare
from trustfuse.pipeline.stages.train import train

GOOD = {"weight": "95 kg", "zip": "00501", "member": "True", "opened": "2021-03-04", "who": "Zoe"}
BAD_CELLS = [
    ("weight", "154 lb"),
    ("weight", "heavy"),
    ("weight", "1e39"),
    ("weight", "-5 kg"),
    ("weight", "900 kg"),
    ("weight", "1,234"),
    ("zip", "99999"),
    ("member", "maybe"),
    ("opened", "01/02/2021"),
    ("opened", "1900-01-01"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("columns"), np.random.default_rng(0)
    heavy = rng.random(600) < 0.5
    table = {
        "weight": [f"{value:.1f} kg" for value in rng.normal(55 + 40 * heavy, 5)],
        "zip": rng.choice(["00501", "60614", "secret-town"], 600),
        "member": rng.random(600) < 0.5,
        "opened": np.datetime64("2020-01-01") + rng.integers(900, size=600),
        "who": [f"person {n}" for n in range(600)],
        "label": np.where(heavy, "heavy", "light"),
    }
    table["zip"][:4] = "77777"
    pd.DataFrame(table).to_csv(folder / "t.csv", index=False)
    roles, root = {"numeric": [f"facts={','.join(GOOD)}"]}, folder / "project"
    init(root, table_section(str(folder / "t.csv"), "label", roles, root), ["trust"], {})
    project = Project.open(root)
    prepare(project)
    extract(project)
    train(project, "trust")
    trustfuse.load(root).export(folder / "model")
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return trustfuse.load(folder / "model")


@pytest.mark.parametrize(("column", "cell"), BAD_CELLS)
def test_a_cell_that_does_not_fit_sends_just_its_row_to_review(model, column, cell):
    table = model.predict([GOOD, GOOD | {column: cell}, GOOD])
    assert list(table["decision"]) == ["accept", "review", "accept"]
    assert table["reason"][1].startswith(f"column '{column}': '{cell}' ")
    assert "1 with a cell that does not fit" in table.attrs["summary"]


def test_a_flag_on_columns_names_the_column_and_claims_no_damage(model):
    table = model.predict([GOOD | {"weight": "900 kg"}, GOOD | {"zip": "77777"}])
    assert table["reason"][0].endswith("; facts is unusual, most in column 'weight'")
    assert "damaged" not in "".join([*table["reason"], table.attrs["summary"]])


def test_a_rare_category_is_the_column_that_a_flag_names(folder):
    loaded = LoadedModel.find(folder / "model", None, False)
    frame = pd.DataFrame([GOOD | {"zip": "77777", "who": None}], dtype=object)
    rows = new_samples(loaded.schema, frame, ("heavy", "light"), {}, {}).rows
    flagged = SimpleNamespace(damaged=np.ones((1, 1), bool))
    assert unusual_columns(loaded, rows, flagged) == {
        0: {"facts": "facts is unusual, most in column 'zip'"}
    }


def test_values_that_a_program_has_respelt_predict_the_same(model):
    respelt = {"weight": 95, "zip": 501, "member": 1, "opened": pd.Timestamp("2021-03-04")}
    table = model.predict([GOOD, GOOD | respelt])
    assert set(table["decision"]) == {"accept"} and table["p_heavy"].nunique() == 1


def test_blank_rows_and_totals_each_get_an_output_row(model, folder):
    lines = [",".join(GOOD), ",".join(GOOD.values()), ",,,,", "1,2", "total,12,,,"]
    (folder / "new.csv").write_text("\n".join(lines) + "\n")
    table = model.predict(folder / "new.csv")
    assert list(table["decision"]) == ["accept", "review", "review", "review"]


ROWS = [GOOD, dict.fromkeys(GOOD), *(GOOD | {column: cell} for column, cell in BAD_CELLS)]
ROWS += [GOOD | {"weight": cell} for cell in ("60,5 kg", "61.234", "62", "n/a")]
ROWS += [GOOD | {"opened": cell} for cell in ("31/01/2021", "01/31/2021", "4 May 2021")]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(range(len(ROWS))), min_size=1, max_size=12))
@pytest.mark.slow
def test_any_subset_or_order_of_rows_gives_each_the_same_features_and_probabilities(
    model, folder, chosen
):
    schema = LoadedModel.find(folder / "model", None, False).schema

    def read(numbers):
        pd.DataFrame([ROWS[n] for n in numbers]).to_csv(folder / "some.csv", index=False)
        rows = new_samples(schema, folder / "some.csv", model.classes).rows
        cells = [[source.value for source in row.inputs["facts"]] for row in rows]
        return cells, model.predict(folder / "some.csv").drop(columns="id")

    (all_cells, whole), (cells, part) = read(range(len(ROWS))), read(chosen)
    assert cells == [all_cells[n] for n in chosen]
    pd.testing.assert_frame_equal(part, whole.loc[chosen].reset_index(drop=True), atol=1e-5)


def test_a_model_holds_no_category_as_text(folder):
    for path in (folder / "model" / "models.json", folder / "project" / "data" / "rows.parquet"):
        assert b"secret-town" not in path.read_bytes()


def test_no_module_that_an_export_names_as_its_dataset_is_imported(released, monkeypatch):
    (released / "planted.py").write_text("class Data: pass")
    monkeypatch.syspath_prepend(released)
    path = released / "export" / "models.json"
    manifest = json.loads(path.read_text())
    del manifest["digest"]
    manifest["origin"]["data"]["dataset"] = "planted.Data"
    path.write_text(json.dumps(manifest | {"digest": digest_json(manifest)}))
    assert len(trustfuse.load(released / "export").predict(released / "new.csv"))
    assert "planted" not in sys.modules

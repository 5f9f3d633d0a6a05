import random
import shutil
import subprocess
from collections import Counter, defaultdict

import pytest

from support.tables import prepared, reviews
from trustfuse.core.errors import UserError

FOUR = ("train", "validation", "calibration", "test")


def splits(folder, rows, **options):
    found = prepared(folder, rows, **options).rows
    return dict(zip(found.ids, found.splits, strict=True))


def sizes(assigned):
    return [Counter(assigned.values())[name] for name in FOUR]


def first_in(assigned, rows, split):
    return next(row for row in rows if assigned[row["id"]] == split)


def test_a_first_draw_is_60_10_10_20(tmp_path):
    assert sizes(splits(tmp_path, reviews(200))) == [120, 20, 20, 40]


def test_later_rows_keep_those_shares_and_move_nothing(tmp_path):
    before = splits(tmp_path, reviews(50))
    memory = (tmp_path / "data/splits.csv").read_text()
    after = splits(tmp_path, reviews(3000))
    assert before.items() <= after.items()
    assert sizes(after) == pytest.approx([1800, 300, 300, 600], abs=70)
    assert (tmp_path / "data/splits.csv").read_text().startswith(memory)


def test_renaming_reordering_and_relabelling_move_nothing(tmp_path):
    rows = reviews(100)
    before = splits(tmp_path, rows)
    changed = [
        {**row, "id": f"new{row['id']}", "label": "xyz"[n % 3]} for n, row in enumerate(rows)
    ]
    after = splits(tmp_path, changed[:20:-1])
    assert after == {f"new{row['id']}": before[row["id"]] for row in rows[21:]}


def test_a_row_keeps_its_split_when_one_input_is_edited_or_added(tmp_path):
    rows = reviews(100, title=lambda n: f"title {n}")
    before = splits(tmp_path, rows[:50]) | splits(tmp_path, rows)
    both = {"inputs": {"text": "text", "title": "text"}}
    assert splits(tmp_path, rows, **both) == before
    assert splits(tmp_path, [{**row, "text": row["text"] + "!"} for row in rows], **both) == before


@pytest.mark.parametrize("groups", [4, 6, 9, 40])
@pytest.mark.parametrize("seed", range(3))
def test_groups_and_copies_stay_together_and_no_split_is_empty(tmp_path, groups, seed):
    rng = random.Random(seed)
    rows = reviews(
        160, patient=lambda n: n // 2 if n < 2 * groups else int(groups * rng.random() ** 3)
    )
    rows += [{**row, "id": f"copy{row['id']}", "patient": ""} for row in rows[:10]]
    assigned = splits(tmp_path, rows, group="patient", splitting={"seed": seed})
    for column in ("patient", "text"):
        seen = defaultdict(set)
        for row in rows:
            seen[row[column]].add(assigned[row["id"]])
        assert all(len(found) == 1 for value, found in seen.items() if value != "")
    assert min(sizes(assigned)) > 0


def test_every_class_is_in_train_also_one_added_later(tmp_path):
    splits(tmp_path, reviews(100))
    rows = reviews(100) + reviews(15, start=100, label=lambda n: f"rare{n}")
    assigned = splits(tmp_path, rows)
    assert {assigned[row["id"]] for row in rows[100:]} == {"train"}


def test_shuffling_test_labels_changes_no_split_even_with_no_memory(tmp_path):
    rows = reviews(200, label=lambda n: f"c{n % 7}")
    before = splits(tmp_path / "a", rows)
    tested = [row for row in rows if before[row["id"]] == "test"]
    for row, label in zip(tested, sorted(row["label"] for row in tested), strict=True):
        row["label"] = label
    assert splits(tmp_path / "b", rows) == before


def test_a_new_row_that_would_bridge_two_splits_is_left_out_and_listed(tmp_path):
    rows = reviews(100, patient=lambda n: n // 2)
    before = splits(tmp_path, rows, group="patient")
    bridge = {**first_in(before, rows, "train"), "id": "bridge"}
    bridge["patient"] = first_in(before, rows, "test")["patient"]
    assert splits(tmp_path, [bridge, *rows], group="patient") == before
    assert "bridge,a link" in (tmp_path / ".trustfuse/left-out.csv").read_text().replace('"', "")


def test_two_teammates_who_add_different_rows_merge_with_nothing_moved(tmp_path):
    def patient(n):
        return n // 2 if n < 100 else 1000 + n % 25

    base, ours, theirs = (reviews(100, start, patient=patient) for start in (0, 100, 200))
    splits(tmp_path / "base", base, group="patient")
    assigned = {}
    for name, added in (("ours", ours), ("theirs", theirs)):
        shutil.copytree(tmp_path / "base", tmp_path / name)
        assigned |= splits(tmp_path / name, base + added, group="patient")
    files = [tmp_path / name / "data/splits.csv" for name in ("ours", "base", "theirs")]
    subprocess.run(["git", "merge-file", "--union", *files], check=True)
    merged = files[0].read_text()
    assert splits(tmp_path / "ours", base + theirs + ours, group="patient") == assigned
    assert files[0].read_text() == merged


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_lines_that_disagree_train_wins_in_either_order(tmp_path, order):
    before = splits(tmp_path, reviews(40))
    memory = tmp_path / "data/splits.csv"
    lines = memory.read_text().splitlines()
    lines.append(next(line for line in lines if ",test," in line).replace("test", "train"))
    memory.write_text("\n".join(lines[::order]))
    assert sizes(splits(tmp_path, reviews(40))) == [sizes(before)[0] + 1, 4, 4, 7]


def test_the_memory_holds_no_text_id_or_group_value(tmp_path):
    splits(tmp_path, reviews(40, patient=lambda n: f"smith{n // 2}"), group="patient")
    lines = (tmp_path / "data/splits.csv").read_text().splitlines()[1:]
    fields = {f for line in lines for f in line.replace(" ", ",").split(",")} - set(FOUR)
    assert len(lines) == 40
    assert set("".join(fields)) <= set("0123456789abcdef")


def test_a_damaged_memory_is_refused_by_line(tmp_path):
    splits(tmp_path, reviews(40))
    with (tmp_path / "data/splits.csv").open("a") as memory:
        memory.write("r1,train\n")
    with pytest.raises(UserError, match="line 42"):
        splits(tmp_path, reviews(40))


def test_another_seed_draws_anew_and_going_back_restores(tmp_path):
    before = splits(tmp_path, reviews(30)) | splits(tmp_path, reviews(100))
    assert splits(tmp_path, reviews(100), splitting={"seed": 1}) != before
    assert splits(tmp_path, reviews(100)) == before


def test_naming_a_group_later_loses_no_row(tmp_path):
    rows = reviews(100, patient=lambda n: n // 5)
    splits(tmp_path, rows)
    after = splits(tmp_path, rows, group="patient")
    assert len({(row["patient"], after[row["id"]]) for row in rows}) == 20


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["Train"] * 6 + ["DEV"] * 2 + ["test"] * 2, [60, 10, 10, 20]),
        (["training"] * 5 + ["test"] * 5, [40, 5, 5, 50]),
        (["train"] * 8 + ["validate"] * 2, [64, 10, 10, 16]),
        (["train"] * 4 + ["val", "valid", "cal", "test", "", ""], [60, 20, 10, 10]),
    ],
)
def test_given_splits_are_kept_and_missing_ones_made(tmp_path, given, expected):
    assigned = splits(tmp_path, reviews(100, part=lambda n: given[n // 10]), split="part")
    assert sizes(assigned) == expected
    assert all(assigned[f"r{n}"] == "test" for n in range(100) if given[n // 10] == "test")


def test_a_row_with_no_split_follows_its_group(tmp_path):
    parts = ["train"] * 80 + ["test"] * 19 + [""]
    rows = reviews(100, part=parts.__getitem__, patient=lambda n: n // 2)
    assert splits(tmp_path, rows, split="part", group="patient")["r99"] == "test"


def test_time_puts_the_newest_rows_in_calibration_and_test(tmp_path):
    rows = reviews(100, day=lambda n: f"{2099 - n}-01-31")
    assigned = splits(tmp_path, rows, time="day")
    expected = ["test"] * 20 + ["calibration"] * 10 + ["validation"] * 10 + ["train"] * 60
    assert list(assigned.values()) == expected
    added = reviews(2, start=100, day=lambda n: "2100-01-01" if n == 100 else "1990-01-01")
    assert splits(tmp_path, rows + added, time="day") == assigned | {
        "r100": "test",
        "r101": "train",
    }


def test_too_few_groups_are_refused_and_nothing_is_remembered(tmp_path):
    with pytest.raises(UserError, match=r"No row is left .* 3 groups"):
        splits(tmp_path, reviews(60, site=lambda n: n % 3), group="site")
    assert not (tmp_path / "data/splits.csv").exists()


def test_group_numbers_do_not_change_as_rows_come(tmp_path):
    rows = reviews(80, patient=lambda n: n % 30 or "")
    before = prepared(tmp_path, rows[:40], group="patient").rows.groups
    after = prepared(tmp_path, rows, group="patient").rows.groups
    assert after[:40].tolist() == before.tolist()
    assert after[1] == after[31] and after[0] != after[30]

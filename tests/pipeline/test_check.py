import pytest

from support.checkpoints import tiny_bert
from trustfuse.core.errors import UserError
from trustfuse.pipeline.stages.check import check


def changed_by(sandbox, change):
    """The stages whose stamp differs after `change`."""

    def stamps():
        check(sandbox.project)
        return {
            path.name: path.read_text() for path in (sandbox.project.local / "stamps").iterdir()
        }

    before = stamps()
    change()
    return {name for name, stamp in stamps().items() if before.get(name) != stamp}


def test_new_bytes_in_a_picture_or_a_new_label_outdate_prepare_alone(sandbox):
    rows = sandbox.read_table()
    assert changed_by(sandbox, lambda: sandbox.draw(rows[0]["photo"], 999)) == {"prepare"}
    rows[0]["label"] = "blue"
    assert changed_by(sandbox, lambda: sandbox.write_table(rows)) == {"prepare"}


def test_an_upgrade_outdates_every_stage(sandbox, monkeypatch):
    def upgrade():
        monkeypatch.setattr("trustfuse.pipeline.stages.check.version", lambda name: "99")

    assert changed_by(sandbox, upgrade) == {
        *("prepare", "extract", "train-only", "train-concat"),
        *("evaluate-corruption", "audit", "previews", "report"),
    }


@pytest.mark.slow
def test_an_encoder_folder_is_keyed_by_its_weights_and_not_needed_once_pinned(sandbox):
    folder = tiny_bert(sandbox.root / "weights")
    with sandbox.params() as params:
        params["extract"]["encoders"]["note"] = "./weights"
    sandbox.extract()
    assert changed_by(sandbox, lambda: tiny_bert(folder, seed=1)) == {"extract"}
    assert sandbox.extract()[0] == 60
    assert changed_by(sandbox, (folder / "model.safetensors").unlink) == set()
    assert sandbox.extract()[0] == 0
    sandbox.add_rows([60])
    with pytest.raises(UserError, match=r"'\./weights' are missing"):
        sandbox.extract()


@pytest.mark.parametrize(
    ("section", "value", "message"),
    [
        ("metods", {}, "Did you mean 'methods'"),
        ("methods", {"gnf": {}}, "Did you mean 'gmf'"),
        ("methods", {"concat": {"weight_dekay": 1}}, "Did you mean 'weight_decay'"),
        ("methods", {"a; touch b": {"head": "concat"}}, "must be lower-case letters"),
        ("methods", {"mine": {"head": "nowhere.Head"}}, "cannot be imported"),
        ("protocols", {"rsik": {}}, "Did you mean 'risk'"),
        ("protocols", {"corruption": {"conditions": ["foto:blur:1"]}}, "Did you mean 'photo'"),
        ("protocols", {"corruption": {"conditions": ["photo:blurr:1"]}}, "Did you mean 'blur'"),
        ("protocols", {"corruption": {"conditions": ["note:blur:1"]}}, "does not apply to text"),
        ("extract", {"precision": "half"}, "extract.precision"),
        ("train", {"seed": 1}, "Did you mean 'seeds'"),
        ("report", {"preview": True}, "Did you mean 'previews'"),
    ],
)
def test_a_mistake_in_params_is_refused_before_any_work(sandbox, section, value, message):
    with sandbox.params() as params:
        params[section] = value
    with pytest.raises(UserError, match=message):
        check(sandbox.project)


def test_a_wrong_root_ends_with_status_2_and_no_traceback(sandbox):
    sandbox.media.rename(sandbox.media.with_name("pictures"))
    output = sandbox.run("trustfuse", "prepare", status=2)
    assert "data.inputs.photo.root" in output
    assert "Traceback" not in output


def test_empty_cells_that_become_wrong_paths_outdate_prepare(sandbox):
    rows = sandbox.read_table()
    sandbox.write_table([{**rows[0], "photo": ""}, *rows[1:]])
    wrong = [{**rows[0], "photo": "nowhere.png"}, *rows[1:]]
    assert changed_by(sandbox, lambda: sandbox.write_table(wrong)) == {"prepare"}


def test_a_dropped_protocol_leaves_dvcs_metrics_and_the_users_own_files_stay(sandbox):
    check(sandbox.project)
    ours = sandbox.project.protocol_summaries("corruption")[1]
    ours.parent.mkdir()
    for path in (ours, ours.with_name("mine.csv")):
        path.touch()
    with sandbox.params() as params:
        params["protocols"] = {"risk": {}}
    check(sandbox.project)
    assert [path.name for path in ours.parent.iterdir()] == ["mine.csv"]

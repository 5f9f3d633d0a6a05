"""Texts that a tokenizer cannot read."""

import numpy as np
import pytest

import trustfuse
from support import checkpoints
from support.projects import Sandbox
from trustfuse.core.errors import UserError
from trustfuse.core.samples import Source
from trustfuse.extract.encoders.text import UNKNOWN_TOKENS, TextEncoder
from trustfuse.extract.runtime.batches import Item, decode
from trustfuse.extract.runtime.devices import Device
from trustfuse.pipeline.stages.extract import extract
from trustfuse.pipeline.stages.train import train


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return TextEncoder().load(checkpoints.tiny_bert(tmp_path_factory.mktemp("bert")), Device())


def unreadable(network, *texts):
    item = Item(b"0", tuple(Source(value=text) for text in texts))
    return decode(network, [(item, part) for part in range(len(texts))]).unreadable


@pytest.mark.parametrize(
    "text", ["🎉 🎉", "สวัสดีครับ.", "ok 这个沙发非常舒服", "\u200b", "acgt" * 40]
)
def test_a_text_of_mostly_unknown_tokens_is_unreadable(network, text):
    assert unreadable(network, text) == {0: UNKNOWN_TOKENS}


@pytest.mark.parametrize("text", ["love it 😍 😍 😍", "yes ❤️❤️", "Café crème", "_ _ _", "?"])
def test_a_text_with_some_unknown_tokens_is_read(network, text):
    assert unreadable(network, text) == {}


def test_the_texts_of_one_input_are_judged_together(network):
    assert unreadable(network, "🎉", "a fine day", "🎉") == {}
    assert list(unreadable(network, "a", "🎉🎉", "🎉🎉")) == [0]
    assert unreadable(network, "fine", " ") == {1: "the text is empty"}


def test_a_corrupted_text_is_encoded_whatever_has_become_of_it(network):
    class Garble:
        def apply(self, view, digest, part):
            return "🎉"

    decoded = decode(network, [(Item(b"0", (Source(value="ok"),), (None, Garble())), 0)])
    assert (len(decoded.views), decoded.unreadable) == (2, {})


def with_emoji(folder, count):
    sandbox = Sandbox.make(folder)
    rows = sandbox.read_table()
    for number, row in enumerate(rows[:count]):
        row["note"] = "🎉" * (number + 1)
    sandbox.write_table(rows)
    checkpoints.add_recipe(checkpoints.tiny_bert(sandbox.root / "bert"))
    with sandbox.params() as params:
        params["extract"]["encoders"]["note"] = "bert"
        params["extract"]["encoders"]["photo"] = str(checkpoints.tiny_timm(folder / "resnet"))
        params["extract"]["damage"] = []
    return sandbox


@pytest.mark.slow
def test_many_unknown_texts_stop_every_run_until_they_are_allowed(tmp_path):
    sandbox = with_emoji(tmp_path, 20)
    for _ in range(2):
        with pytest.raises(UserError, match=r"(?s)20 of the 60 texts in 'note'.*multilingual"):
            sandbox.extract()
    with sandbox.params() as params:
        params["extract"]["encoders"]["note"] = {"checkpoint": "bert", "allow_unknown": True}
    assert sandbox.extract()[2] == 0


@pytest.mark.slow
def test_a_few_unknown_texts_are_absent_in_training_and_reviewed_in_an_export(tmp_path):
    sandbox = with_emoji(tmp_path, 4)
    assert sandbox.extract()[2] == 4
    train(sandbox.project, "concat")
    predictor = trustfuse.load(sandbox.root, "concat")
    predictor.export(tmp_path / "export")
    photo = str(next(sandbox.media.iterdir()))
    rows = [{"photo": photo, "note": note} for note in ("red thing", "🎉")]
    expected = predictor.predict(rows)

    # A teammate has neither the weights nor the table, and cannot try those texts again.
    (sandbox.root / "bert").rename(tmp_path / "elsewhere")
    (sandbox.root / "table.csv").unlink()
    assert "failed 4" in extract(sandbox.project)

    found = trustfuse.load(tmp_path / "export").predict(rows)
    np.testing.assert_allclose(found["confidence"], expected["confidence"], atol=1e-6)
    assert ["tokenizer" in reason for reason in found["reason"]] == [False, True]
    assert found["decision"][1] == "review"

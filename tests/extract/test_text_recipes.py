"""A text checkpoint's own recipe: how it is followed, and how it enters locks and keys."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers

from support import checkpoints
from trustfuse.core.errors import UserError
from trustfuse.core.project import Project
from trustfuse.core.samples import Source
from trustfuse.data.digests import Digester
from trustfuse.extract.checkpoint import Checkpoint
from trustfuse.extract.encoders.text import TextEncoder
from trustfuse.extract.pins import Pin, Pins
from trustfuse.extract.runtime.devices import Device
from trustfuse.extract.selection import EncoderSpec, ExtractSettings, choose_encoders
from trustfuse.extract.text_recipe import read_recipe

TEXTS = ["A Red Fox", "ok", "Quite a long story, told slowly."]
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
PLAIN_OPTIONS = {"pooling": "mean", "window": 512}


def encode(folder, texts=TEXTS, encoder=None, **options):
    network = (encoder or TextEncoder(**options)).load(folder, Device())
    with torch.inference_mode():
        return network.encode(network.arrange([network.view(Source(value=t)) for t in texts]))


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def pinned(root, given, kind="text"):
    """The encoder that `extract` would use, with its entry saved in encoders.lock."""
    pins = Pins(Project(root), Digester())
    settings = ExtractSettings(encoders={"x": given})
    spec = choose_encoders(settings, {"x": kind}, root)["x"].pinned(pins)
    pins.save()
    return spec


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return checkpoints.tiny_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture
def folder(bert, tmp_path):
    return checkpoints.add_recipe(shutil.copytree(bert, tmp_path / "model"))


def causal_model(folder):
    """Like the embedding models made from language models: cased, and padded on the left."""
    config = transformers.Qwen3Config(
        vocab_size=len(checkpoints.VOCABULARY), num_key_value_heads=2, **checkpoints.SMALL
    )
    transformers.Qwen3Model(config).save_pretrained(folder)
    vocabulary = {token: n for n, token in enumerate(checkpoints.VOCABULARY)}
    tokenizer = transformers.BertTokenizer(vocabulary, do_lower_case=False, padding_side="left")
    tokenizer.save_pretrained(folder)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("causal", "modes", "prompt", "include_prompt"),
    [
        *((False, mode, None, True) for mode in ("cls", "max", "mean", "mean_sqrt_len_tokens")),
        (False, ("mean", "cls"), "query: ", True),
        (False, ("cls", "mean", "max", "weightedmean"), "query: ", False),
        (False, "mean", "un", False),
        (True, "lasttoken", "Say: ", True),
        (True, "weightedmean", None, True),
    ],
)
def test_features_match_sentence_transformers(
    bert, tmp_path, causal, modes, prompt, include_prompt
):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    torch.manual_seed(0)
    base = causal_model(tmp_path / "base") if causal else bert
    pooling = modules.Pooling(32, modes, include_prompt=include_prompt)
    parts = [
        modules.Transformer(str(base), max_seq_length=48),
        pooling,
        modules.Dense(pooling.get_embedding_dimension(), 16, use_residual=causal),
        modules.Dropout(),
        modules.Dense(16, 16, bias=False, activation_function=None, use_residual=True),
        modules.LayerNorm(16),
        modules.Normalize(),
    ]
    prompts = {"prompts": {"usual": prompt}, "default_prompt_name": "usual"} if prompt else {}
    width = 10 if causal else None
    model = SentenceTransformer(modules=parts, device="cpu", truncate_dim=width, **prompts)
    model.save(str(saved := tmp_path / "saved"), create_model_card=False)
    edit(saved / "sentence_bert_config.json", do_lower_case=causal)
    model = SentenceTransformer(str(saved), device="cpu")
    np.testing.assert_allclose(encode(saved), model.encode(TEXTS), atol=1e-4)
    np.testing.assert_allclose(
        encode(saved, prompt="other: "), model.encode(TEXTS, prompt="other: "), atol=1e-4
    )
    assert read_recipe(Checkpoint(saved)).window == 48


@pytest.mark.slow
def test_the_older_format_matches_sentence_transformers(bert, tmp_path):
    from sentence_transformers import SentenceTransformer

    flags = {"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True}
    folder = checkpoints.add_recipe(shutil.copytree(bert, tmp_path / "model"), flags)
    expected = SentenceTransformer(str(folder), device="cpu").encode(TEXTS)
    np.testing.assert_allclose(encode(folder), expected, atol=1e-5)
    with pytest.raises(UserError, match="several poolings"):
        encode(folder, pooling="cls")


@pytest.mark.slow
@pytest.mark.downloads
def test_a_published_checkpoint_is_pinned_with_its_recipe_and_matches_its_library(tmp_path):
    from sentence_transformers import SentenceTransformer

    spec, texts = pinned(tmp_path, MINILM), [*TEXTS, "word " * 254]
    folder = spec.pin.fetch(tmp_path, Digester())
    assert "1_Pooling/config.json" in spec.pin.files(folder)
    expected = SentenceTransformer(str(folder), device="cpu").encode(texts)
    np.testing.assert_allclose(encode(folder, texts, spec.encoder), expected, atol=1e-5)


def test_a_long_text_is_cut_at_the_checkpoints_length_with_the_prompt_in_every_window(folder):
    modules = json.loads((folder / "modules.json").read_text())
    (folder / "modules.json").write_text(json.dumps(modules[:2]))
    parts = ["a " * 50, "b " * 50]
    whole, *each = encode(folder, ["".join(parts), *parts], prompt="q: ")
    np.testing.assert_allclose(whole, np.mean(each, axis=0), atol=1e-5)
    (in_one,) = encode(folder, ["".join(parts)], prompt="q: ", window=128)
    assert not np.allclose(in_one, whole, atol=1e-4)
    with pytest.raises(UserError, match="fills a whole window of 64 tokens"):
        encode(folder, prompt="q " * 62)


def test_explicit_settings_win_over_the_recipe(folder, bert):
    plain, own = encode(bert), encode(folder)
    np.testing.assert_array_equal(encode(folder, ignore_recipe=True), plain)
    np.testing.assert_array_equal(encode(folder, pooling="cls"), own)
    assert not np.allclose(encode(folder, pooling="mean"), own, atol=1e-2)
    prompts = {"prompts": {"query": "q: "}, "default_prompt_name": "query"}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    np.testing.assert_allclose(encode(folder, ["ok"]), encode(folder, ["q: ok"], prompt=""))


def test_siglip_with_gemmas_tokenizer_reads_lower_case_and_keeps_its_picture_keys(tmp_path):
    folder = checkpoints.tiny_joint(tmp_path / "model", family="Siglip")
    tokens = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "▁", *"adeforxADEFORX"]
    vocabulary = {token: n for n, token in enumerate(tokens)}
    transformers.GemmaTokenizer(vocabulary, merges=[]).save_pretrained(folder)
    upper, lower = encode(folder, ["Red FOX", "red fox"])
    np.testing.assert_allclose(upper, lower, atol=1e-6)
    assert not np.allclose(*encode(folder, ["Red FOX", "red fox"], ignore_recipe=True), atol=1e-3)
    text, image = (pinned(tmp_path, "model", kind).identity for kind in ("text", "image"))
    forget_recipes(tmp_path)
    assert pinned(tmp_path, "model").identity != text
    assert pinned(tmp_path, "model", "image").identity == image


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda f: (f / "2_Dense/model.safetensors").unlink(), "without 2_Dense/model.safetensors"),
        (lambda f: edit(f / "2_Dense/config.json", activation_function="my.Tanh"), "my.Tanh"),
        (lambda f: edit(f / "1_Pooling/config.json", pooling_mode="median"), "'median'"),
        (lambda f: rename(f, "models.Dense", "models.LSTM"), "LSTM module"),
        (lambda f: rename(f, "sentence_transformers.models.Dense", "my.Dense"), "custom module"),
        (lambda f: rename(f, "2_Dense", "../2_Dense"), "in the folder"),
    ],
)
def test_a_recipe_that_cannot_be_followed_is_refused_with_a_way_on(folder, spoil, reason):
    spoil(folder)
    spec = pinned(folder.parent, "model")
    with pytest.raises(UserError, match=f"{reason}.*ignore_recipe: true"):
        encode(folder, encoder=spec.encoder)
    assert encode(folder, ignore_recipe=True).shape == (3, 32)


def rename(folder, old, new):
    path = folder / "modules.json"
    path.write_text(path.read_text().replace(old, new))


def forget_recipes(root):
    """Leave the lock as a version without recipes would have written it."""
    path = root / "encoders.lock"
    entries = json.loads(path.read_text())
    for entry in entries.values():
        del entry["own_recipe"]
    path.write_text(json.dumps(entries))


def test_a_checkpoint_without_a_recipe_has_the_plain_key_and_record(bert, tmp_path):
    record = pinned(tmp_path, str(bert)).describe(32)
    assert record["options"] == PLAIN_OPTIONS
    assert record["checkpoint"].keys() == {"name", "revision", "digest", "joint"}


def test_a_recipe_that_says_nothing_new_changes_no_key(bert, folder):
    modules = json.loads((folder / "modules.json").read_text())
    (folder / "modules.json").write_text(json.dumps(modules[:2]))
    edit(folder / "1_Pooling/config.json", pooling_mode="mean")
    edit(folder / "sentence_bert_config.json", max_seq_length=128)
    assert pinned(folder.parent, "model").identity == pinned(folder.parent, str(bert)).identity


def test_a_lock_entry_without_a_recipe_keeps_its_features_until_it_is_deleted(bert, tmp_path):
    folder = shutil.copytree(bert, tmp_path / "model")
    before = pinned(tmp_path, "model").describe(32)
    forget_recipes(tmp_path)
    checkpoints.add_recipe(folder)
    assert pinned(tmp_path, "model").describe(32) == before
    folder = folder.rename(tmp_path / "moved")
    assert pinned(tmp_path, "moved").describe(32) == before
    (tmp_path / "encoders.lock").unlink()
    after = pinned(tmp_path, "moved").describe(32)
    for record, width in ((before, 32), (after, 12)):
        pin = Pin(**record["checkpoint"]).at("moved")
        spec = EncoderSpec.restore(record, pin, tmp_path)
        assert spec.describe(32) == record
        assert encode(pin.fetch(tmp_path, Digester()), encoder=spec.encoder).shape == (3, width)


def test_every_file_of_a_recipe_is_in_the_key_which_needs_none_of_them(bert, tmp_path):
    folder = shutil.copytree(bert, tmp_path / "model")
    keys = [pinned(tmp_path, "model").identity]
    checkpoints.add_recipe(folder)
    keys.append(pinned(tmp_path, "model").identity)
    for name in ("sentence_bert_config.json", "1_Pooling/config.json", "2_Dense/model.safetensors"):
        (folder / name).write_bytes((folder / name).read_bytes() + b" ")
        keys.append(pinned(tmp_path, "model").identity)
    assert len({key["weights"] for key in keys}) == 5
    shutil.rmtree(folder)
    assert pinned(tmp_path, "model").identity == keys[-1]


def test_a_head_that_ignored_the_recipe_goes_on_ignoring_it(folder):
    spec = pinned(folder.parent, {"checkpoint": "model", "ignore_recipe": True, "prompt": "q: "})
    restored = EncoderSpec.restore(spec.describe(32), spec.pin, folder.parent)
    assert (restored.encoder.ignore_recipe, restored.encoder.prompt) == (True, "q: ")

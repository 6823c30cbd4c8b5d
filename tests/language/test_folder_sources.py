"""A Hugging Face folder as the source of what is run in one go. One check covers all the conversions."""

import json

import numpy as np
import pytest

import paritop
from configured import HOST_ONLY, check, expect
from language import building
from language.building import load, torch, transformers
from language.whole_models import IDS, SIZES, TEXT, TOKENS, WIDE, export, run, saved, text_export


def classifier(root):
    from onnxruntime.quantization import quantize_dynamic

    folder = saved(root / "original", "BertForSequenceClassification", 0, num_labels=3)
    right = text_export(root / "right.onnx", folder, "logits")
    wrong = text_export(root / "wrong.onnx", folder, "logits", layer_norm_eps=1e-2)
    quantize_dynamic(right, root / "right_int8.onnx"), quantize_dynamic(wrong, root / "wrong_int8.onnx")
    text_export(root / "unnamed.onnx", folder, "logits", named=False)
    text_export(root / "maskless.onnx", folder, "logits", without=["attention_mask"])
    text_export(root / "typeless.onnx", folder, "logits", without=["token_type_ids"])
    text_export(root / "headless.onnx", folder, "last_hidden_state")


def answerer(root):
    folder = saved(root / "original", "BertForQuestionAnswering", 1)
    text_export(root / "right.onnx", folder, "start_logits", "end_logits")
    text_export(root / "endless.onnx", folder, "start_logits")
    text_export(root / "typeless.onnx", folder, "start_logits", "end_logits", without=["token_type_ids"])


def embedder(root):
    from safetensors.torch import save_file

    folder, dense = saved(root / "original", "BertModel", 2), torch.nn.Linear(32, 16)
    paths = {"Transformer": "", "Pooling": "1_Pooling", "Dense": "2_Dense", "Normalize": "3_Normalize"}
    listed = [{"type": f"sentence_transformers.models.{kind}", "path": path} for kind, path in paths.items()]
    (folder / "modules.json").write_text(json.dumps(listed))
    for name, config in (("1_Pooling", {"pooling_mode_mean_tokens": True}), ("2_Dense", {"in_features": 32})):
        (folder / name).mkdir()
        (folder / name / "config.json").write_text(json.dumps(config))
    save_file(
        {f"linear.{name}": each for name, each in dense.state_dict().items()}, folder / "2_Dense/model.safetensors"
    )
    dense.requires_grad_(False)

    def embed(counts_padding):
        def call(model, given):
            tokens, kept = run(model, given)[0], given["attention_mask"][..., None].float()
            mean = tokens.mean(1) if counts_padding else (tokens * kept).sum(1) / kept.sum(1).clamp(min=1e-9)
            vector = torch.nn.functional.normalize(dense(mean).tanh())
            return {"token_embeddings": tokens, "sentence_embedding": vector}

        return call

    export(root / "right.onnx", load(folder), TOKENS, embed(False))
    export(root / "counts_padding.onnx", load(folder), TOKENS, embed(True))
    export(root / "with_head.onnx", load(folder), TOKENS, lambda *each: dict(zip(HEADED, run(*each).values())))  # noqa: B905


HEADED = ("last_hidden_state", "logits")


def guessed(root):
    folder = saved(root / "original", "BertModel", 3)
    text_export(root / "pooler.onnx", folder, "pooler_output", named=False)

    def mean(model, given):
        kept = given["attention_mask"][..., None].float()
        return {"mean": (run(model, given)[0] * kept).sum(1) / kept.sum(1).clamp(min=1e-9)}

    export(root / "mean.onnx", load(folder), TOKENS, mean, named=False)


def halves(root):
    t5 = building.source(root / "t5", "t5")
    inputs = {name: TOKENS[name] for name in ("input_ids", "attention_mask")}
    export(root / "encoder.onnx", load(t5).encoder, inputs, lambda *each: {"last_hidden_state": run(*each)[0]})
    text, vision = TEXT | SIZES | {"eos_token_id": 2}, SIZES | {"image_size": 16, "patch_size": 4}
    config = transformers.CLIPConfig(text_config=text, vision_config=vision, projection_dim=8)
    clip = load(saved(root / "clip", "CLIPModel", 4, config))

    def embed(model, given):
        return {"image_embeds": model.get_image_features(**given).pooler_output}

    export(root / "vision.onnx", clip, {"pixel_values": torch.zeros(1, 3, 16, 16)}, embed, dynamic=[0])


def fixed(root):
    folder = building.source(root / "original", seed=5)

    def call(model, given):
        mask = building._mask(given["attention_mask"], 6)
        return {"logits": model(given["input_ids"], attention_mask=mask, use_cache=False).logits}

    inputs = {"input_ids": IDS, "attention_mask": torch.ones_like(IDS)}
    export(root / "right.onnx", load(folder), inputs, call, dynamic=())
    model = load(folder)
    model.model.layers[1].mlp.act_fn = torch.nn.ReLU()
    export(root / "wrong.onnx", model, inputs, call, dynamic=())


def sound(root):
    """It writes to views of its tensors, and its folder lacks a weight that only training uses."""
    settings = {"conv_dim": [8] * 7, "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
    config = transformers.Wav2Vec2Config(vocab_size=16, **SIZES | WIDE | settings)
    model = load(saved(root / "original", "Wav2Vec2ForCTC", 6, config))
    kept = {name: each for name, each in model.state_dict().items() if "masked_spec" not in name}
    model.save_pretrained(root / "original", state_dict=kept)
    for name in ("right", "wrong"):
        export(root / f"{name}.onnx", model, {"input_values": torch.zeros(1, 800)}, lambda m, given: dict(m(**given)))
        model.wav2vec2.encoder.layers[1].final_layer_norm.eps = 0.1


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("folders")
    for make in (classifier, answerer, embedder, guessed, halves, fixed, sound):
        make(root / make.__name__)
    return root


@pytest.fixture(scope="module")
def found(root, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PARITOP_HOME", str(tmp_path_factory.mktemp("home")))
        report = paritop.check(root, HOST_ONLY)
    assert not report.unpaired
    return {each.converted.removesuffix(".onnx"): each for each in report.results}


@pytest.mark.parametrize(
    "name",
    [
        *("classifier/right", "classifier/unnamed", "answerer/right", "embedder/right"),
        *("guessed/pooler", "guessed/mean", "fixed/right", "sound/right"),
    ],
)
def test_a_right_export_passes(found, name):
    expect(found[name], "pass")


@pytest.mark.parametrize(
    ("name", "module", "cause"),
    [
        ("classifier/wrong", "bert.embeddings.LayerNorm", "epsilon of 0.01"),
        ("classifier/wrong_int8", "bert.embeddings.LayerNorm", "epsilon of 0.01"),
        ("fixed/wrong", "model.layers.1.mlp.act_fn", "ReLU"),
        ("sound/wrong", "wav2vec2.encoder.layers.1.final_layer_norm", "epsilon of 0.1"),
    ],
)
def test_a_fault_is_placed_on_its_module(found, name, module, cause):
    expect(found[name], "fail")
    assert found[name].first_divergence.module == module and cause in found[name].findings[0].message


def test_rounding_is_no_fault(found):
    result = found["classifier/right_int8"]
    assert result.verdict != "fail" and not result.first_divergence and len(result.layers) > 20


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("classifier/typeless", "It takes no token_type_ids"),
        ("classifier/headless", "It lacks the source's head, and gives no logits"),
        ("halves/encoder", "only the source's encoder"),
        ("halves/vision", "only the source's image"),
    ],
)
def test_what_may_be_left_out_is_said(found, name, words):
    expect(found[name], "pass")
    assert any(words in note for note in found[name].notes)


@pytest.mark.parametrize(
    ("name", "verdict", "words"),
    [
        ("classifier/maskless", "inconclusive", "takes no attention_mask"),
        ("answerer/typeless", "inconclusive", "takes no token_type_ids"),
        ("answerer/endless", "fail", "end_logits"),
        ("embedder/counts_padding", "fail", "sentence_embedding"),
        ("embedder/with_head", "error", "has no such head"),
    ],
)
def test_what_may_not_be_left_out_is_not_green(found, name, verdict, words):
    expect(found[name], verdict, words)


def test_other_runtimes(root, tmp_path):
    """TFLite has its channels last, and no names."""
    tf, ov = pytest.importorskip("tensorflow"), pytest.importorskip("openvino", reason="needs the openvino extra")
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], layer_type="basic", num_labels=5)
    model = load(saved(tmp_path / "original", "ResNetForImageClassification", 7, config)).requires_grad_(False)
    pixels = {"pixel_values": torch.zeros(1, 3, 32, 32)}
    exported = export(tmp_path / "gone.onnx", model, pixels, lambda model, given: dict(model(**given)), dynamic=[0])
    ov.save_model(ov.convert_model(exported), tmp_path / "net.xml"), exported.unlink()

    def block(values, layer):
        kernel, norm, edge = layer.convolution, layer.normalization, layer.convolution.padding[0]
        padded = tf.pad(values, [[0, 0], [edge, edge], [edge, edge], [0, 0]])
        values = tf.nn.conv2d(padded, kernel.weight.permute(2, 3, 1, 0).numpy(), kernel.stride, "VALID")
        numbers = (each.numpy() for each in (norm.running_mean, norm.running_var, norm.bias, norm.weight))
        return tf.nn.batch_normalization(values, *numbers, norm.eps)

    def ported(activation):
        def net(values):
            values = tf.nn.relu(block(values, model.resnet.embedder.embedder))
            values = tf.nn.max_pool2d(tf.pad(values, [[0, 0], [1, 1], [1, 1], [0, 0]]), 3, 2, "VALID")
            first, second = model.resnet.encoder.stages[0].layers[0].layer
            values = tf.nn.relu(values + block(activation(block(values, first)), second))
            head = model.classifier[1]
            return tf.reduce_mean(values, [1, 2]) @ head.weight.T.numpy() + head.bias.numpy()

        function = tf.function(net).get_concrete_function(tf.TensorSpec([1, 32, 32, 3]))
        return tf.lite.TFLiteConverter.from_concrete_functions([function])

    (tmp_path / "wrong.tflite").write_bytes(ported(tf.tanh).convert())
    converter, random = ported(tf.nn.relu), np.random.default_rng(0)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([random.uniform(-2, 2, (1, 32, 32, 3)).astype("f")] for _ in range(16))
    (tmp_path / "int8.tflite").write_bytes(converter.convert())
    rule = '[[pair]]\nsource = "original"\nconverted = "{}"\n'
    found = {each.converted: each for each in check(tmp_path, rule.format("*.tflite") + rule.format("net.xml")).results}
    expect(found["net.xml"], "pass"), expect(found["int8.tflite"], "pass"), expect(found["wrong.tflite"], "fail")
    assert found["wrong.tflite"].first_divergence.module.startswith("resnet.encoder.stages.0.layers.0.layer.0")


def test_a_recording_follows_writes_to_views():
    from paritop.backends.transformers.recording import RunRecorder

    def write(given):
        whole = given["x"] * 2
        row = whole[1]
        whole.t()[0] += 10
        return {"whole": whole, "row": row + 0}

    recording = RunRecorder(torch.nn.Identity(), write, {"x": torch.zeros(2, 3)})
    names = [name for name, _ in recording.reader().program.outputs]
    values = recording.evaluate(({"x": np.float32([[0, 1, 2], [3, 4, 5]])}, {}, {}), names, {})
    assert [values[name].tolist() for name in names] == [[[10, 2, 4], [16, 8, 10]], [16, 8, 10]]

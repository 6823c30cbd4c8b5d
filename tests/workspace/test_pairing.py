import pytest

from paritop import Pair
from paritop.core.model import Fingerprint, ModelInfo, Precision
from paritop.core.signature import Signature
from paritop.core.tensors import TensorSpec
from paritop.workspace.pairing import PairingCandidate, find_pairs


def model(name, size=8, made_from=(), weights=0):
    precision = (
        Precision.INT8 if "int8" in name or "quant" in name else Precision.FP16 if "16" in name else Precision.FP32
    )
    tensors = (TensorSpec(name="x", dtype="float32", shape=(1, size)),)
    signature = Signature(inputs=tensors, outputs=tensors)
    fingerprints = (Fingerprint(size=64, peaks=(weights,)),) if weights else ()
    return PairingCandidate(
        name,
        name.lower().rpartition(".")[2],
        ModelInfo(signatures=(signature,), precision=precision, made_from=made_from, fingerprints=fingerprints),
    )


def sources(*models):
    pairs, _ = find_pairs([model(each) if isinstance(each, str) else each for each in models])
    return {pair.converted: pair.source for pair in pairs}


@pytest.mark.parametrize(
    "conversions",
    [
        ["saved_model/net_float32.tflite", "saved_model/net_float16.tflite", "net_int8.onnx", "net.quant.onnx"],
        ["net.tflite", "net_int8.tflite", "net_int8.onnx"],
        ["out/net.tflite", "out/net_int8.tflite"],
        ["NET_SIM.ONNX"],
        ["best.tflite"],
    ],
)
def test_conversions_find_the_original(conversions):
    assert sources("net.onnx", *conversions) == dict.fromkeys(conversions, "net.onnx")


def test_the_producer_gives_the_direction():
    converted = model("net.onnx", made_from=("tflite",))
    assert sources(converted, "net.tflite") == {"net.onnx": "net.tflite"}
    assert sources(converted, model("net.tflite", made_from=("onnx",))) == {"net.tflite": "net.onnx"}


def test_the_nearest_folder_and_the_longest_name_win():
    found = sources("net.onnx", "a/net.onnx", "a/out/net_float32.tflite", "net_v2.onnx", "net_v2_int8.tflite")
    assert found["a/out/net_float32.tflite"] == "a/net.onnx"
    assert found["net_v2_int8.tflite"] == "net_v2.onnx"


def test_a_full_precision_suffix_is_no_part_of_the_name():
    assert sources("net_float32.tflite", "net_float16.tflite") == {"net_float16.tflite": "net_float32.tflite"}


@pytest.mark.parametrize(
    "models",
    [
        [model("a/model.onnx"), model("b/model.onnx")],
        [model("net.onnx"), model("network.onnx")],
        [model("net.onnx"), model("net_large.onnx", size=9)],
        [model("a/model.onnx"), model("b/model.tflite", size=9)],
    ],
)
def test_strangers_stay_apart(models):
    pairs, unpaired = find_pairs(models)
    assert (pairs, len(unpaired)) == ([], 2)


def test_the_interface_picks_among_strangers():
    assert sources("a.onnx", model("b.onnx", size=9), "best.tflite") == {"best.tflite": "a.onnx"}


def test_a_tie_asks_for_configuration():
    pairs, unpaired = find_pairs([model("a.onnx"), model("b.onnx"), model("best.tflite")])
    assert not pairs
    assert "a.onnx and b.onnx" in unpaired[-1].reason and "paritop.toml" in unpaired[-1].reason


def test_a_declared_conversion_is_no_rival_to_its_source():
    pairs, _ = find_pairs(
        [model("net.onnx"), model("net.tflite"), model("net_int8.onnx")], [Pair("net.onnx", "net.tflite")]
    )
    assert pairs == [("net.onnx", "net.tflite"), ("net.onnx", "net_int8.onnx")]


def test_an_unreadable_file_is_paired_by_name():
    assert sources("net.onnx", PairingCandidate("out/net_float32.tflite", "tflite", None)) == {
        "out/net_float32.tflite": "net.onnx"
    }


def exported(name, weights=1):
    return model(name, made_from=("pt2",), weights=weights)


@pytest.mark.parametrize("weights", [0, 1, 2, 3])
@pytest.mark.parametrize("origin", ["a/net.pt2", "a/other.pt2"])
def test_a_pt2_takes_over_no_pair_of_the_folder_beside_it(origin, weights):
    """The fp16 file is stale, and may well agree with the older run that the .pt2 comes from."""
    beside = exported("b/net.onnx"), exported("b/net_fp16.onnx", 2), "b/net.pte"
    found = sources(model(origin, weights=weights), exported(origin.replace("pt2", "onnx"), weights), *beside)
    assert sources(*beside) == {"b/net_fp16.onnx": "b/net.onnx", "b/net.pte": "b/net.onnx"}
    assert sources(*beside).items() <= found.items()
    assert found.get("b/net.onnx") == (origin if weights == 1 else None)


def test_a_pt2_in_a_folder_of_its_own_is_the_source_even_of_a_stale_export():
    found = sources(model("saved/net.pt2", weights=2), exported("onnx/net.onnx"), "onnx/net.tflite", "et/net.pte")
    assert found == {
        "onnx/net.onnx": "saved/net.pt2",
        "et/net.pte": "saved/net.pt2",
        "onnx/net.tflite": "onnx/net.onnx",
    }


def test_a_pt2_above_takes_only_what_is_made_from_it():
    found = sources("net.pt2", exported("out/net.onnx"), exported("out/net_fp16.onnx"), "out/net.pte")
    assert found == {"out/net.onnx": "net.pt2", "out/net.pte": "net.pt2", "out/net_fp16.onnx": "out/net.onnx"}

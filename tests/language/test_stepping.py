"""Every kind of export is stepped against its Hugging Face folder, and what only some steps show is found."""

import pytest

from configured import check
from language import building


def results(folder):
    return {result.converted.partition("/")[0]: result for result in check(folder).results}


@pytest.fixture(scope="module")
def mistral(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mistral")
    original = building.source(folder / "original", "mistral", sliding_window=200)
    building.optimum(original, folder / "optimum")
    building.openvino(original, folder / "openvino")
    for name, window in {"lost_window": None, "wider_window": 201}.items():
        building.optimum(original, folder / name, building.load(original, sliding_window=window))
    model = building.load(original)
    model.model.rotary_emb.register_forward_pre_hook(
        lambda _, given, named: (given[:1], {"position_ids": named.get("position_ids", given[-1]).clamp(max=400)}),
        with_kwargs=True,
    )
    building.optimum(original, folder / "short_positions", model)
    return results(folder)


@pytest.mark.parametrize("name", ["optimum", "openvino"])
def test_each_way_of_keeping_a_cache_passes(mistral, name):
    assert (mistral[name].verdict, mistral[name].untested) == ("pass", ()), mistral[name].message


def test_so_does_onnxruntime_genais_which_has_no_positions_and_leaves_its_heads_open(tmp_path):
    building.genai(building.source(tmp_path / "original"), tmp_path / "genai")
    assert results(tmp_path)["genai"].verdict == "pass"


@pytest.mark.parametrize("name", ["lost_window", "wider_window"])
def test_a_window_is_tried_on_both_sides(mistral, name):
    assert mistral[name].verdict == "fail" and "tokens" in mistral[name].failing_input.description


def test_the_last_position_is_tried(mistral):
    assert mistral["short_positions"].verdict == "fail"


@pytest.mark.parametrize("model_type", ["t5", "whisper"])
def test_an_encoder_and_its_decoder_are_one_result(tmp_path, model_type):
    original = building.source(tmp_path / "original", model_type)
    building.optimum(original, tmp_path / "merged")
    building.optimum(original, tmp_path / "separate", merged=False)
    model = building.load(original)
    [*model.get_encoder().parameters()][-1].data *= 1.01
    building.optimum(original, tmp_path / "wrong_encoder", model)
    verdicts = {name: result.verdict for name, result in results(tmp_path).items()}
    assert verdicts == {"merged": "pass", "separate": "pass", "wrong_encoder": "fail"}

"""The plainest comparison of two decoders: plain_decoders.py HUGGING_FACE_FOLDER MODEL.gguf|MODEL.onnx

It runs what a check with no data does: paritop's passages, a few tokens through the cache after each, and one long
context.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

PASSAGES = Path(__file__).parents[2] / "engine/paritop/decoders/passages.txt"
WRITTEN, LONG = 8, 300


def gguf(path):
    import llama_cpp

    model = llama_cpp.Llama(path, logits_all=True, verbose=False)

    def step(ids, seen):
        if not seen:
            model.reset()
        model.eval(ids)
        return model.scores[seen : model.n_tokens]

    return step


def onnx(path):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    names, cache = [each.name for each in session.get_inputs()], {}
    pasts = [each for each in session.get_inputs() if each.name.startswith("past")]

    def step(ids, seen):
        if not seen:
            cache.update({each.name: np.zeros((1, each.shape[1], 0, each.shape[3]), np.float32) for each in pasts})
        places = np.arange(seen + len(ids))[None]
        given = {"input_ids": np.array([ids]), "attention_mask": np.ones_like(places), "position_ids": places[:, seen:]}
        logits, *presents = session.run(None, {name: (given | cache)[name] for name in names})
        cache.update(zip(list(cache), presents, strict=True))
        return logits[0]

    return step


def main(folder, file):
    tokenizer, source = (
        AutoTokenizer.from_pretrained(folder),
        AutoModelForCausalLM.from_pretrained(folder, dtype="float32"),
    )
    step = (gguf if file.endswith(".gguf") else onnx)(file)
    for ids in [*tokenizer(PASSAGES.read_text().splitlines()).input_ids, list(range(LONG))]:
        cache, seen = None, 0
        for _ in range(1 + WRITTEN * (len(ids) != LONG)):
            with torch.inference_mode():
                found = source(torch.tensor([ids]), past_key_values=cache)
            own, other = found.logits[0].log_softmax(-1), torch.tensor(step(ids, seen)).log_softmax(-1)
            print(float((own.exp() * (own - other)).sum(-1).mean()))
            cache, seen, ids = found.past_key_values, seen + len(ids), [int(own[-1].argmax())]


if __name__ == "__main__":
    main(*sys.argv[1:])

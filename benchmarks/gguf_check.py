"""A whole check of a GGUF file, with its layers, beside a script that loads both models and runs the same tokens.

    python benchmarks/gguf_check.py HUGGING_FACE_FOLDER MODEL.gguf

The script runs what a check with no data does: paritop's passages, a few tokens through the cache after each, and
one long context. Run it on a quiet Linux machine.
"""

import os
import sys
import tempfile
from importlib import resources
from statistics import median

ROUNDS, WRITTEN, LONG = 3, 8, 300


def script(folder: str, file: str) -> None:
    import llama_cpp
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer, model = (
        AutoTokenizer.from_pretrained(folder),
        AutoModelForCausalLM.from_pretrained(folder, dtype="float32"),
    )
    converted = llama_cpp.Llama(file, logits_all=True, verbose=False)
    passages = resources.files("paritop.decoders").joinpath("passages.txt").read_text().splitlines()
    for ids in [*tokenizer(passages).input_ids, list(range(LONG))]:
        converted.reset()
        cache, rows = None, []
        for _ in range(1 + WRITTEN * (len(ids) != LONG)):
            with torch.inference_mode():
                found = model(torch.tensor([ids]), past_key_values=cache)
            converted.eval(ids)
            cache, ids = found.past_key_values, [int(found.logits[0, -1].argmax())]
            rows.append(found.logits[0])
        own, other = (
            x.log_softmax(-1) for x in (torch.cat(rows), torch.tensor(converted.scores[: converted.n_tokens]))
        )
        print(float((own.exp() * (own - other)).sum(-1).mean()))


def main(folder: str, file: str) -> None:
    from speed.rig import PARITOP, Cost, Row, cost

    rounds = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as os.environ["PARITOP_HOME"]:
            check = cost([*PARITOP, "check", folder, file, "--no-devices"])
        rounds.append((check, cost([sys.executable, __file__, "--script", folder, file])))
    ours, theirs = (Cost(*map(median, zip(*each, strict=True))) for each in zip(*rounds, strict=True))
    print(Row("A GGUF: a whole check with its layers", ours.seconds, "the script", theirs.seconds, 3))
    print(Row("Its peak memory", ours.peak, "the script's", theirs.peak, 2, "MB"))


if __name__ == "__main__":
    script(*sys.argv[2:]) if sys.argv[1] == "--script" else main(*sys.argv[1:])

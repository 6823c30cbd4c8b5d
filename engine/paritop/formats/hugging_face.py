"""The folder that `save_pretrained` writes: a configuration, and weights in safetensors."""

from paritop.formats.description import Format
from paritop.formats.runtimes.transformers import TRANSFORMERS

FORMAT = Format(
    name="hugging_face",
    title="a Hugging Face folder",
    plural="Hugging Face folders",
    runs_on=(TRANSFORMERS,),
    conversion_order=-10,
    only_converted_from=True,
    folder_marker="config.json",
    folder_weights=("model.safetensors", "model-*-of-*.safetensors"),
    folder_files=("model.safetensors.index.json", "generation_config.json"),
)

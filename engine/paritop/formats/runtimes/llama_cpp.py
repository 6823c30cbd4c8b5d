"""llama.cpp, through llama-cpp-python."""

from paritop.formats.description import Runtime

LLAMA_CPP = Runtime(
    name="llama_cpp",
    title="llama.cpp",
    backend="paritop.backends.llama_cpp.backend",
    package="llama_cpp",
    distribution="llama-cpp-python",
    extra="gguf",
    rounds_by_default=True,
    on_devices='To run it there on your own build, add a [[runner]] with preset = "llama.cpp" to paritop.toml',
)

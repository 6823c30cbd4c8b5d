"""Running a TFLite file on an interpreter, be it LiteRT's or TensorFlow's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from paritop.backends.litert import delegates
from paritop.backends.litert.coding import TfliteCoding
from paritop.backends.litert.model_file import TYPES, TfliteFile, numbers
from paritop.backends.litert.schema import schema
from paritop.backends.shared.ascii_paths import ascii_path
from paritop.backends.shared.tensors import portable, require_known
from paritop.core.runtime_options import RuntimeOptions
from paritop.core.system import cpu_count
from paritop.core.tensors import Array, Tensors
from paritop.errors import UnavailableError

_HALVES = "An all-float16 file needs ai-edge-litert 2.4.1 or later, which still lacks some of its operators"
_BUNDLED_CUSTOM_OPS = {"AudioSpectrogram", "Mfcc", "NumericVerify", "TFLite_Detection_PostProcess"}


@dataclass(frozen=True)
class InterpreterApi:
    title: str
    interpreter: Callable[..., Any]
    resolvers: Any
    load_delegate: Callable[..., Any]


def flex_error(file: TfliteFile, title: str) -> ValueError:
    return ValueError(
        f"{title} cannot run its Flex operators: {', '.join(file.flex_ops)}. "
        "Convert it without SELECT_TF_OPS, or install tensorflow==2.19.0, which can"
    )


class LoadedTfliteModel:
    def __init__(
        self, api: InterpreterApi, file: TfliteFile, chosen: RuntimeOptions, content: bytes | None = None
    ) -> None:
        """`content` is a model made from the file, to run in its place."""
        self._api, self._file, self._chosen = api, file, chosen
        self._inner: dict[int, dict[str, int]] = {}
        if chosen.expose and not content:
            known = {entry.subgraph: file.tensor_indices(entry.subgraph) for entry in file.entries.values()}
            ends = [port.name for entry in file.entries.values() for port in entry.outputs]
            require_known(chosen.expose, dict.fromkeys([*(name for names in known.values() for name in names), *ends]))
            self._inner = {
                at: {one: names[one] for one in chosen.expose if one in names} for at, names in known.items()
            }
        self._content = content or (
            file.with_outputs({at: list(names.values()) for at, names in self._inner.items()}) if self._inner else None
        )
        self._interpreter: Any = None
        self.notes: list[str] = []
        self.reset()

    def reset(self) -> None:
        """Return to the initial state by building a new interpreter, since nothing else resets resource variables."""
        chosen, self._interpreter = self._chosen, None
        notes = ["reference kernels"] if chosen.reference_kernels else [] if chosen.xnnpack else ["XNNPACK off"]
        with self._explained():
            if chosen.delegate:
                self._interpreter, note = delegates.attach(self._build, self._api.load_delegate, chosen)
                notes.append(note)
            else:
                self._interpreter = self._build([])
            # The stand-in for a dynamic size is 1, which some operators reject.
            self._allocated = not any(-1 in one["shape_signature"] for one in self._interpreter.get_input_details())
            if self._allocated:
                self._interpreter.allocate_tensors()
        self.notes = self.notes or notes

    def _build(self, delegates: list[Any]) -> Any:
        chosen, resolvers = self._chosen, self._api.resolvers
        resolver = resolvers.AUTO if chosen.xnnpack else resolvers.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        with ascii_path(self._file.path) as path:
            return self._api.interpreter(
                model_path=None if self._content else path,
                model_content=self._content,
                num_threads=chosen.threads or min(cpu_count(), 4),
                experimental_op_resolver_type=resolvers.BUILTIN_REF if chosen.reference_kernels else resolver,
                experimental_delegates=delegates,
            )

    def run(self, signature: str, inputs: Tensors, output_names: list[str]) -> list[Array]:
        entry = self._file.entries[signature]
        ends, inner = {port.name: port.index for port in entry.outputs}, self._inner.get(entry.subgraph, {})
        require_known(output_names, indices := inner | ends)
        with self._explained():
            if entry.subgraph:  # Only the first can be run by position.
                runner = self._interpreter.get_signature_runner(signature)
                runner(**{port.alias: inputs[port.name] for port in entry.inputs})
            else:
                self._invoke([inputs[port.name] for port in entry.inputs])
        results = []
        for name in output_names:
            values = portable(name, self._interpreter.get_tensor(indices[name], entry.subgraph))
            tensor = self._file.graphs[entry.subgraph].Tensors(indices[name])
            results.append(values if name in ends else _real(values, tensor.Quantization()))
        return results

    def run_by_position(self, arrays: list[Array]) -> list[Array]:
        """The stored values of all outputs of the first subgraph."""
        with self._explained():
            self._invoke(arrays)
        return [self._interpreter.get_tensor(one["index"]) for one in self._interpreter.get_output_details()]

    def _invoke(self, arrays: list[Array]) -> None:
        interpreter = self._interpreter
        feeds = list(zip(interpreter.get_input_details(), arrays, strict=True))
        for details, array in feeds:
            if tuple(details["shape"]) != array.shape:
                interpreter.resize_tensor_input(details["index"], array.shape)
                self._allocated = False
        if not self._allocated:
            interpreter.allocate_tensors()
            self._allocated = True
        for details, array in feeds:
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Name all the operators that the interpreter lacks, if the block fails on one.

        Its own error names the first.
        """
        file, chosen = self._file, self._chosen
        try:
            yield
        except (RuntimeError, ValueError) as problem:
            if file.flex_ops and "Select TensorFlow op" in str(problem):
                raise flex_error(file, self._api.title) from None
            missing = [name for name in file.custom_ops if name not in _BUNDLED_CUSTOM_OPS]
            if missing and "unresolved custom op" in str(problem):
                raise ValueError(
                    f"{self._api.title} lacks its custom operators: {', '.join(missing)}. "
                    "Convert it without them, or name a delegate that has them"
                ) from None
            if "failed to prepare" in str(problem) and self._takes_halves():
                if chosen.xnnpack and not chosen.reference_kernels:
                    raise ValueError(f"{problem} {_HALVES}") from None
                raise UnavailableError("only XNNPACK can run this all-float16 file. Turn it on for it") from None
            raise

    def _takes_halves(self) -> bool:
        graph = self._file.graphs[0]
        return any(TYPES[graph.Tensors(index).Type()] == "float16" for index in numbers(graph, "Inputs"))


def _real(values: Array, quantization: Any) -> Array:
    if values.dtype.kind not in "iu" or not quantization:
        return values
    coding = TfliteCoding.declared(schema.QuantizationParametersT.InitFromObj(quantization), values.ndim)
    return coding.real(values) if coding else values

"""The runner declares the runtimes' C interfaces itself. A compiler holds those declarations against the real headers.

TFLite 2.16.1's come with its archive. PARITOP_TEST_HEADERS names a folder with one folder for each other version.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest
import ziglang
from ai_edge_litert.schema_py_generated import BuiltinOperator

from paritop.targets.adb.cache.build import SOURCES
from paritop.targets.adb.cache.maven import PINNED
from targets.adb.support import official

CLANGS_HEADERS = Path(ziglang.__file__).with_name("lib") / "include"
VARIABLE = "PARITOP_TEST_HEADERS"
VERSIONS = sorted(Path(os.environ[VARIABLE]).iterdir()) if VARIABLE in os.environ else []

NNAPI = "TfLiteNnapiDelegateOptions"
TFLITE_FIELDS = {
    ("Integers", "TfLiteIntArray"): {"count": "size", "items": "data"},
    ("Kernel", "TfLiteRegistration"): {"code": "builtin_code", "name": "custom_name"},
    ("Node", "TfLiteNode"): {"partition": "builtin_data"},
    ("Partition", "TfLiteDelegateParams"): {"replaced": "nodes_to_replace"},
    ("Context", "TfLiteContext"): {
        "get_plan": "GetExecutionPlan",
        "get_node": "GetNodeAndRegistration",
        "acquire": "AcquireSubgraphContext",
        "release": "ReleaseSubgraphContext",
    },
    ("Delegate", "TfLiteDelegate"): {"prepare": "Prepare", "flags": "flags"},
    ("NnapiOptions", NNAPI): {
        "device": "accelerator_name",
        "disallows_cpu": "disallow_nnapi_cpu",
        "allows_fp16": "allow_fp16",
    },
    ("GpuOptions", "TfLiteGpuDelegateOptionsV2"): {"allows_precision_loss": "is_precision_loss_allowed"},
}
TFLITE_FACTS = [
    "sizeof(Delegate) >= sizeof(TfLiteDelegate)",
    "sizeof(NnapiOptions) >= sizeof(TfLiteNnapiDelegateOptions)",
    "sizeof(GpuOptions) >= sizeof(TfLiteGpuDelegateOptionsV2)",
    "DELEGATE_KERNEL == kTfLiteBuiltinDelegate && ALLOWS_DYNAMIC_TENSORS == kTfLiteDelegateFlagsAllowDynamicTensors",
    "CUSTOM_KERNEL == kTfLiteBuiltinCustom",
    "DELEGATE_FAILED == kTfLiteDelegateError && DELEGATE_UNFIT == kTfLiteApplicationError",
]
LITERT_FACTS = [
    "sizeof(Layout) == sizeof(LiteRtLayout) && sizeof(TensorType) == sizeof(LiteRtRankedTensorType)",
    "offsetof(Layout, dims) == offsetof(LiteRtLayout, dimensions)",
    "offsetof(TensorType, layout) == offsetof(LiteRtRankedTensorType, layout)",
    "LITERT_CPU == kLiteRtHwAcceleratorCpu && LITERT_UNSUPPORTED == kLiteRtStatusErrorUnsupported",
]
LITERT_GPU_FACTS = [
    "LITERT_GPU == kLiteRtHwAcceleratorGpu && LITERT_LIBRARY_FOLDER == kLiteRtEnvOptionTagRuntimeLibraryDir",
    "LITERT_DEFAULT_PRECISION == kLiteRtDelegatePrecisionDefault && LITERT_FP32 == kLiteRtDelegatePrecisionFp32",
    "LITERT_TEXT == kLiteRtAnyTypeString && sizeof(EnvironmentOption) == sizeof(LiteRtEnvOption)",
    "offsetof(EnvironmentOption, value.text) == offsetof(LiteRtEnvOption, value.str_value)",
]


def hold(tmp_path, roots, includes, facts, calls):
    """A call with the runner's types fails to compile if their number differs, or a pointer stands for a number."""
    assert len(calls) > 20
    lines = ["#include <stddef.h>", *includes, *(f'_Static_assert({fact}, "");' for fact in facts)]
    for index, (function, types) in enumerate(calls):
        parameters = [(kind, f"p{at}") for at, kind in enumerate(types.split(", ")) if kind != "void"]
        declared, passed = ", ".join(map(" ".join, parameters)), ", ".join(name for _, name in parameters)
        lines.append(f"void call{index}({declared}) {{ {function}({passed}); }}")
    (tmp_path / "held.c").write_text("\n".join(lines))
    flags = [
        "-fsyntax-only",
        "-DLITERT_DISABLE_OPENCL_SUPPORT",
        f"-isystem{CLANGS_HEADERS}",
        "-Werror=int-conversion",
        "-Werror=implicit",
        "-Wno-incompatible-pointer-types",
    ]
    command = [
        sys.executable,
        "-m",
        "ziglang",
        "clang",
        *flags,
        *(f"-I{root}" for root in (SOURCES, *roots)),
        tmp_path / "held.c",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


def declared(file, prefix, until="\0"):
    found = re.findall(r"F\([^,()]+, (\w+), (.*?)\) *\\?$", (SOURCES / file).read_text().partition(until)[0], re.M)
    return [(prefix + name, types) for name, types in found]


def hold_tflite(tmp_path, roots, base):
    headers = "builtin_ops c/c_api c/c_api_experimental c/common delegates/nnapi/nnapi_delegate_c_api"
    includes = [f'#include "{base}/{name}.h"' for name in (*headers.split(), "delegates/gpu/delegate_options")]
    offsets = [
        f"offsetof({ours}, {our}) == offsetof({theirs}, {their})"
        for (ours, theirs), fields in TFLITE_FIELDS.items()
        for our, their in fields.items()
    ]
    includes = ["#include <stdbool.h>", *includes, '#include "tflite_abi.h"']
    hold(tmp_path, roots, includes, offsets + TFLITE_FACTS, declared("tflite_abi.h", "TfLite"))


async def test_the_pinned_tflite(official_tflite, tmp_path):
    await official("gpu", "x86_64")
    for role in ("litert", "gpu"):
        with ZipFile(PINNED[role].path) as archive:
            archive.extractall(tmp_path, [name for name in archive.namelist() if name.startswith("headers/")])
    left_out = {"async/c/types.h": "TfLiteAsyncKernel", "c/registration_external.h": "TfLiteRegistrationExternal"}
    for name, struct in left_out.items():
        (header := tmp_path / "headers/tensorflow/lite/core" / name).parent.mkdir(parents=True, exist_ok=True)
        header.write_text(f"typedef struct {struct} {struct};")
    cpp = tmp_path / "headers/tensorflow/lite/delegates/nnapi/nnapi_delegate_c_api.h"  # In spite of its name.
    text = cpp.read_text().replace("  ExecutionPreference exec", "  enum ExecutionPreference exec")
    cpp.write_text(f"typedef struct {NNAPI} {NNAPI};\n{text}")
    hold_tflite(tmp_path, [tmp_path / "headers"], "tensorflow/lite")


@pytest.mark.parametrize("root", VERSIONS, ids=lambda root: root.name)
def test_another_version(root, tmp_path):
    if header := next(root.rglob("onnxruntime_c_api.h"), None):
        source = (SOURCES / "onnxruntime.c").read_text()
        slots = re.findall(r"#define (\w+) SLOT\((\d+), [^,]+, (.*)\)", source)
        facts = [f"offsetof(OrtApi, {name}) == {number} * sizeof(void *)" for name, number, _ in slots]
        facts.append("ORT_LOGGING_LEVEL_ERROR == 3 && OrtDeviceAllocator == 0 && OrtMemTypeDefault == 0")
        includes = [f'#include "{header}"', "typedef void *Handle, *Status, Logger; const OrtApi *api;"]
        hold(tmp_path, [], includes, facts, [(f"api->{name}", types) for name, _, types in slots])
        return
    hold_tflite(tmp_path, [root], "tflite")
    if (version := tuple(map(int, re.findall(r"\d+", root.name)))) >= (2, 1, 2):
        names = ("common", "environment", "model", "options", "compiled_model", "tensor_buffer")
        includes = [*(f'#include "litert/c/litert_{name}.h"' for name in names), '#include "litert_abi.h"']
        if version >= (2, 1, 6):
            names = (
                "litert_opaque_options",
                "internal/litert_accelerator_registration",
                "internal/litert_delegate_wrapper",
            )
            includes += [f'#include "litert/c/{name}.h"' for name in names]
            hold(tmp_path, [root], includes, LITERT_FACTS + LITERT_GPU_FACTS, declared("litert_abi.h", "LiteRt"))
            return
        calls = [
            (name, types.removeprefix("Handle, ") if "CreateModelFrom" in name else types)
            for name, types in declared("litert_abi.h", "LiteRt", until="LITERT_GPU_FUNCTIONS")
        ]
        hold(tmp_path, [root], includes, LITERT_FACTS, calls)


def test_the_operators_have_the_names_of_the_schema():
    names = re.findall(r'"([A-Z\d_]+)",', (SOURCES / "tflite_operators.c").read_text())
    known = {code: name for name, code in vars(BuiltinOperator).items() if name.isupper()}
    assert len(names) > 200 and all(known.get(code, name) == name for code, name in enumerate(names))

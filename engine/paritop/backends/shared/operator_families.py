"""The family of an operator, and the function that an activation applies, from its type in any format."""

import re
from functools import cache
from typing import Any

from paritop.core.graph import OpFamily

EQUALITIES = {"equal", "notequal"}
COMPARISONS = EQUALITIES | {"greater", "greaterequal", "less", "lessequal"}
_FUNCTIONS = "celu clip elu gelu mish prelu relu relu6 selu sigmoid silu softplus softsign"
_ACTIVATIONS = {name: name for name in _FUNCTIONS.split()} | {
    "biasgelu": "gelu", "clamp": "clip", "clipbyvalue": "clip", "fastgelu": "gelu", "hardsigmoid": "hard_sigmoid",
    "hardsilu": "hard_swish", "hardswish": "hard_swish", "hsigmoid": "hard_sigmoid", "hswish": "hard_swish",
    "leakyrelu": "leaky_relu", "logistic": "sigmoid", "quickgelu": "quick_gelu", "relu0to1": "clip",
    "relun1to1": "clip", "swish": "silu", "tanh": "tanh", "thresholdedrelu": "thresholded_relu",
}  # fmt: skip
_MEMBERS = {
    OpFamily.CONV: """conv convbackpropinput convinteger convolution convolutionbackpropdata convtranspose deformconv
        depthwiseconv depthwiseconvnative fusedconv groupconvolution groupconvolutionbackpropdata nhwcconv
        separableconv transposeconv""",
    OpFamily.DENSE: """batchmatmul dense dot dynamicquantizematmul einsum einsumdense fullyconnected fusedgemm
        fusedmatmul gemm matmul matmulinteger matmulintegertofloat matmulnbits qgemm""",
    OpFamily.RECURRENT: """bidirectional bidirectionalsequencelstm bidirectionalsequencernn blocklstm convlstm
        dynamicquantizelstm gru grucell grusequence lstm lstmcell lstmsequence rnn rnncell rnnsequence simplernn
        unidirectionalsequencelstm unidirectionalsequencernn""",
    OpFamily.LOOKUP: "embedding embeddinglookup gatherblockquantized onehot resourcegather",
    OpFamily.POOL: "averagepool averagepooling avgpool l2pool lppool maxpool maxpooling nhwcmaxpool",
    OpFamily.REDUCE: "all any max mean min prod sum",
    OpFamily.RESIZE: """interpolate resize resizebicubic resizebilinear resizenearestneighbor resizing upsample
        upsampling""",
    OpFamily.CONCAT: "concat concatenate concatenation pack stack",
    OpFamily.SOFTMAX: "logsoftmax softmax",
    OpFamily.RANK: "argmax argmin topk",
    OpFamily.NORM: "batchnorminference fusedbatchnorm lrn mvn normalizel2",
    OpFamily.ACTIVATION: " ".join(["activation", *_ACTIVATIONS]),
    OpFamily.ARITHMETIC: """abs absolute add addn and average biasadd ceil ceiling cos div divide equal erf erfc exp
        floor floordiv floormod greater greaterequal greaterorequal less lessequal lessorequal log logicaland logicalnot
        logicalor maximum minimum mod mul multiply neg negative not notequal or pow power realdiv reciprocal
        rescaling round rsqrt select sign sin sqrt square squareddifference sub subtract truedivide where xor""",
    OpFamily.PAD: "mirrorpad pad zeropadding",
    OpFamily.MOVE: """batchtospace batchtospacend broadcast broadcastto cropping depthtospace expand expanddims flatten
        gather gatherelements gathernd getitem permute repeatvector reshape reverse shufflechannels slice
        spacetobatch spacetobatchnd spacetodepth split splitv squeeze stridedslice tile transpose unpack unsqueeze
        variadicsplit""",
    OpFamily.CAST: """alphadropout cast castlike checknumerics convert convertlike dequantize dequantizelinear dropout
        dynamicquantizelinear ensureshape gaussiandropout gaussiannoise identity identityn quantize
        quantizeanddequantize quantizelinear spatialdropout stopgradient""",
}
_FAMILIES = {name: family for family, names in _MEMBERS.items() for name in names.split()}
_PATTERNS = {
    "^(reduce|global)": OpFamily.REDUCE,
    "normalization$": OpFamily.NORM,
    "^fake(quant|convert)": OpFamily.CAST,
    "^(stateless)?(rand(om.*|n|int)?(like)?|bernoulli|multinomial|truncatednormal)$": OpFamily.RANDOM,
}
_SYNONYMS = {
    "add": "biasadd", "sub": "subtract", "mul": "multiply", "div": "divide realdiv truedivide", "neg": "negative",
    "round": "rint", "ceil": "ceiling", "greaterequal": "greaterorequal", "lessequal": "lessorequal",
    "clip": "clamp clipbyvalue", "where": "select", "averagepool": "adaptiveavgpool averagepooling avgpool",
    "maxpool": "adaptivemaxpool maxpooling nhwcmaxpool", "if": "statelessif",
    "loop": "while statelesswhile tensoriterator scan",
    "batchnorm": "batchnormalization batchnorminference fusedbatchnorm", "quantize": "quantizelinear",
    "dequantize": "dequantizelinear",
    "convtranspose": "convbackpropinput convolutionbackpropdata groupconvolutionbackpropdata transposeconv",
    "fakequantize": "fakequant fakequantwithminmaxargs fakequantwithminmaxvars fakeconvert quantizeanddequantize",
}  # fmt: skip
_KINDS = {name: kind for kind, names in _SYNONYMS.items() for name in names.split()}
_OPEN_KINDS = {"attention": "attention", "nonmaxsuppression|nms|detectionpostprocess": "nms", "sort": "sort"}
"""Every runtime adds variants of these, so no list of their names would be complete."""


@cache
def plain_type(kind: str) -> str:
    return re.sub(r"^qlinear|[123]d|v\d$", "", kind.lower().replace("_", ""))


@cache
def kind_of(operator: str) -> str:
    """`Op.kind`: its type in lower case, with one word for what the formats name differently."""
    name = plain_type(operator)
    return _KINDS.get(name) or next((kind for pattern, kind in _OPEN_KINDS.items() if re.search(pattern, name)), name)


@cache
def family_of(kind: str) -> OpFamily:
    name = plain_type(kind)
    patterned = (family for pattern, family in _PATTERNS.items() if re.search(pattern, name))
    return _FAMILIES.get(name) or next(patterned, OpFamily.OTHER)


def activation(kind: str) -> dict[str, Any]:
    """The attribute that names this function, or none if it does nothing."""
    name = plain_type(kind)
    return {} if name in ("", "none", "linear") else {"activation": _ACTIVATIONS.get(name, kind.lower())}


def clipping(low: float | None, high: float | None) -> dict[str, Any]:
    low, high = (None if limit is None or abs(limit) > 3e38 else float(limit) for limit in (low, high))
    name = "clip" if low != 0 else {None: "relu", 6.0: "relu6"}.get(high, "clip")
    return {"activation": name, "min": low, "max": high}


def resizing(mode: str, align_corners: bool, half_pixel: bool) -> dict[str, Any]:
    """The attributes of a resize with TensorFlow's two switches."""
    coordinates = "align_corners" if align_corners else "half_pixel" if half_pixel else "asymmetric"
    rounding = {"rounding": "floor" if coordinates == "asymmetric" else "round_prefer_ceil"}
    return {"mode": mode, "coordinates": coordinates} | (rounding if mode == "nearest" else {})


def is_recurrence(body: list[str]) -> bool:
    """Whether a loop over operators of these types is evidently a recurrent layer."""
    return OpFamily.DENSE in map(family_of, body) and "tanh" in map(plain_type, body)

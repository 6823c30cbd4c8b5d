/* The part of libLiteRt.so's interface that the runner uses, as it is in the versions that cache/wheels.py accepts. */
#pragma once

#include "wire.h"

typedef void *Handle;

enum { LITERT_MAX_RANK = 8, LITERT_CPU = 1, LITERT_UNSUPPORTED = 5 };

typedef struct {
  uint32_t rank : 7, strided : 1;
  int32_t dims[LITERT_MAX_RANK];
  uint32_t strides[LITERT_MAX_RANK];
} Layout;

typedef struct {
  uint32_t element;
  Layout layout;
} TensorType;

_Static_assert(sizeof(Layout) == 68 && sizeof(TensorType) == 72, "LiteRT's structs have these sizes");

/* Result, name after "LiteRt", parameters. An int result is a status, and 0 is success. */
#define LITERT_FUNCTIONS(F)                                                                       \
  F(int, CreateEnvironment, int, const void *, Handle *)                                          \
  F(int, CreateOptions, Handle *)                                                                 \
  F(int, SetOptionsHardwareAccelerators, Handle, int)                                             \
  F(void, DestroyOptions, Handle)                                                                 \
  F(int, CreateModelFromFile, Handle, const char *, Handle *)                                     \
  F(int, CreateModelFromBuffer, Handle, const void *, size_t, Handle *)                           \
  F(void, DestroyModel, Handle)                                                                   \
  F(int, GetNumModelSignatures, Handle, size_t *)                                                 \
  F(int, GetModelSignature, Handle, size_t, Handle *)                                             \
  F(int, GetSignatureKey, Handle, const char **)                                                  \
  F(int, GetSignatureSubgraph, Handle, Handle *)                                                  \
  F(int, GetNumSubgraphInputs, Handle, size_t *)                                                  \
  F(int, GetNumSubgraphOutputs, Handle, size_t *)                                                 \
  F(int, GetSubgraphInput, Handle, size_t, Handle *)                                              \
  F(int, GetSubgraphOutput, Handle, size_t, Handle *)                                             \
  F(int, GetRankedTensorType, Handle, TensorType *)                                               \
  F(int, CreateCompiledModel, Handle, Handle, Handle, Handle *)                                   \
  F(void, DestroyCompiledModel, Handle)                                                           \
  F(int, GetCompiledModelInputTensorLayout, Handle, size_t, size_t, Layout *)                     \
  F(int, CompiledModelResizeInputTensor, Handle, size_t, size_t, const int32_t *, size_t)         \
  F(int, GetCompiledModelOutputTensorLayouts, Handle, size_t, size_t, Layout *, bool)             \
  F(int, CreateTensorBufferFromHostMemory, const TensorType *, void *, size_t, void *, Handle *)  \
  F(void, DestroyTensorBuffer, Handle)                                                            \
  F(int, RunCompiledModel, Handle, size_t, size_t, Handle *, size_t, Handle *)

/* Before 2.1.6 these took no environment. */
typedef int OldCreateModelFromFile(const char *, Handle *);
typedef int OldCreateModelFromBuffer(const void *, size_t, Handle *);

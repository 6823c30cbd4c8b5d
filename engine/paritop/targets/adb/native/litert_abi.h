/* The part of libLiteRt.so's interface that the runner uses, as it is in the versions that cache/wheels.py accepts. */
#pragma once

#include "wire.h"

typedef void *Handle;

enum { LITERT_MAX_RANK = 8, LITERT_CPU = 1, LITERT_GPU = 2, LITERT_UNSUPPORTED = 5 };
enum { LITERT_LIBRARY_FOLDER = 22, LITERT_TEXT = 8, LITERT_DEFAULT_PRECISION = 0, LITERT_FP32 = 2 };

typedef struct {
  int tag;
  struct {
    int type;
    const char *text;
  } value;
} EnvironmentOption;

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

typedef void Destructor(void *);
typedef int GetName(Handle accelerator, const char **name);
typedef int GetHardware(Handle accelerator, int *hardware);
typedef int CreateDelegate(Handle runtime, Handle environment, Handle accelerator, Handle options, Handle *wrapper);

/* The runner does not call the last. It came with 2.1.6, as did today's parameters of the two before it. */
#define LITERT_GPU_FUNCTIONS(F)                                             \
  F(int, CreateOpaqueOptions, const char *, void *, Destructor *, Handle *) \
  F(int, AddOpaqueOptions, Handle, Handle)                                  \
  F(int, CreateAccelerator, Handle *)                                       \
  F(int, SetAcceleratorGetName, Handle, GetName *)                          \
  F(int, SetAcceleratorGetHardwareSupport, Handle, GetHardware *)           \
  F(int, RegisterAccelerator, Handle, Handle, void *, Destructor *)         \
  F(int, SetDelegateFunction, Handle, CreateDelegate *)                     \
  F(int, WrapDelegate, Handle, Destructor *, Handle *)                      \
  F(void, DestroyDelegateWrapper, Handle)

/* Before 2.1.6 these took no environment. */
typedef int OldCreateModelFromFile(const char *, Handle *);
typedef int OldCreateModelFromBuffer(const void *, size_t, Handle *);

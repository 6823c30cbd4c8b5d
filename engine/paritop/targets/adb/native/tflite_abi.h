/* The part of TensorFlow Lite's C interface that the runner uses. LiteRT's Android libraries have it too. */
#pragma once

#include <stdarg.h>

#include "wire.h"

typedef void *Handle;
typedef void Reporter(void *unused, const char *format, va_list arguments);

/* These structs are shared with delegates that are built apart, so they only ever grow at the end. */
typedef struct {
  int count, items[];
} Integers;

typedef struct {
  void *functions[5];
  int32_t code;
  const char *name;
} Kernel;
enum { CUSTOM_KERNEL = 32, DELEGATE_KERNEL = 51 };

typedef struct {
  void *delegate;
  Integers *replaced;
} Partition;

typedef struct {
  void *unused[5];
  Partition *partition; /* if its kernel is a delegate's */
} Node;

typedef struct Context {
  size_t tensor_count;
  int (*get_plan)(struct Context *, Integers **);
  void *unused[5];
  int (*get_node)(struct Context *, int, Node **, Kernel **);
  void *further[15];
  int (*acquire)(struct Context *, int subgraph, struct Context **); /* These two came with TFLite 2.13. */
  int (*release)(struct Context *, int subgraph);
} Context;

typedef struct Delegate {
  void *data;
  int (*prepare)(Context *, struct Delegate *);
  void *buffer_functions[3];
  int64_t flags;
  void *later[8];
} Delegate;
enum { ALLOWS_DYNAMIC_TENSORS = 1 };

/* Functions return these by value, so each has room for the fields of later versions. */
typedef struct {
  int32_t allows_precision_loss;
  int64_t rest[63];
} GpuOptions;

typedef struct {
  int preference;
  const char *device, *texts[2];
  int disallows_cpu, allows_fp16;
  int64_t rest[59];
} NnapiOptions;

/* Result, name after "TfLite", parameters. A `Status` of 0 is success. */
typedef int Status;
enum { DELEGATE_FAILED = 2, DELEGATE_UNFIT = 3 };
#define TFLITE_FUNCTIONS(F)                                                             \
  F(const char *, Version, void)                                                        \
  F(Handle, ModelCreate, const void *, size_t)                                          \
  F(void, ModelDelete, Handle)                                                          \
  F(Handle, InterpreterOptionsCreate, void)                                             \
  F(void, InterpreterOptionsSetErrorReporter, Handle, Reporter *, void *)               \
  F(Handle, InterpreterCreate, Handle, Handle)                                          \
  F(void, InterpreterDelete, Handle)                                                    \
  F(Status, InterpreterModifyGraphWithDelegate, Handle, Delegate *)                     \
  F(Handle, InterpreterGetInputTensor, Handle, int32_t)                                 \
  F(Handle, InterpreterGetOutputTensor, Handle, int32_t)                                \
  F(Status, InterpreterResizeInputTensor, Handle, int32_t, const int *, int32_t)        \
  F(Status, InterpreterAllocateTensors, Handle)                                         \
  F(Status, InterpreterInvoke, Handle)                                                  \
  F(Handle, InterpreterGetSignatureRunner, Handle, const char *)                        \
  F(Handle, SignatureRunnerGetInputTensor, Handle, const char *)                        \
  F(Handle, SignatureRunnerGetOutputTensor, Handle, const char *)                       \
  F(Status, SignatureRunnerResizeInputTensor, Handle, const char *, const int *, int32_t) \
  F(Status, SignatureRunnerAllocateTensors, Handle)                                     \
  F(Status, SignatureRunnerInvoke, Handle)                                              \
  F(void, SignatureRunnerDelete, Handle)                                                \
  F(uint32_t, TensorType, Handle)                                                       \
  F(int32_t, TensorNumDims, Handle)                                                     \
  F(int32_t, TensorDim, Handle, int32_t)                                                \
  F(size_t, TensorByteSize, Handle)                                                     \
  F(void *, TensorData, Handle)

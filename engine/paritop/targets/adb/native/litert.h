/* What litert.c, which loads models, shares with litert_run.c, which runs them, and with litert_gpu.c. */
#pragma once

#include "litert_abi.h"
#include "runtime.h"

typedef struct {
#define MEMBER(result, name, ...) result (*name)(__VA_ARGS__);
  LITERT_FUNCTIONS(MEMBER)
  Handle environment, model, compiled;
  bool has_run; /* since it was compiled */
} LiteRt;

extern LiteRt rt;

/* Makes `rt.compiled` anew, in its initial state. */
bool litert_compile(void);
bool litert_run(const Call *call);

/* Makes `rt.environment`, with the GPU accelerator in it. */
bool start_on_gpu(void *library);
/* Makes `rt.compiled`, and returns LiteRT's status. */
int compile_on_gpu(Handle options);
/* These enclose a load or a run on the GPU. The second refuses the model if the driver failed meanwhile. */
void listen_to_gpu(void);
bool review_gpu_log(void);

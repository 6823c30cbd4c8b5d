/* What litert.c, which loads models, shares with litert_run.c, which runs them. */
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

/* What tflite.c, which runs models, shares with tflite_delegate.c. */
#pragma once

#include "runtime.h"
#include "tflite_abi.h"

typedef struct {
#define MEMBER(result, name, ...) result (*name)(__VA_ARGS__);
  TFLITE_FUNCTIONS(MEMBER)
  Handle interpreter;
  char complaints[1024]; /* What it has reported during this request. */
} Tflite;

extern Tflite tf;

void complain(const char *text);

/* Finds the functions of the chosen delegate, if there is one. */
bool find_delegate(void *runtime_library);
/* Once for each interpreter, before its tensors are allocated. */
bool apply_delegate(uint32_t subgraphs);
/* Blames the chosen delegate for what has been reported. */
bool refuse_model(void);
/* After each allocation. It looks at one subgraph, or at all if that is negative. */
bool review_delegation(int64_t subgraph);
/* Which of NNAPI's devices the next delegate is for. False if there is no further one. */
void choose_first_device(void);
bool choose_next_device(void);
/* After the interpreter has been deleted. */
void drop_delegate(void);

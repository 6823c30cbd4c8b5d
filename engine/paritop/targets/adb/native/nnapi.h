/* NNAPI's devices. Where it has none but the CPU, a runtime may use that and say nothing, whatever it was told. */
#pragma once
#include "runtime.h"

enum { MAX_NNAPI_DEVICES = 16 };

typedef struct {
  const char *names[MAX_NNAPI_DEVICES]; /* Dedicated accelerators come first, then GPUs. No CPU is among them. */
  uint32_t count;
} NnapiDevices;

extern NnapiDevices nnapi;

/* Refuses if there is none. */
bool find_nnapi_devices(void);
/* Makes the accelerator's title name these of them. */
void name_nnapi_devices(uint32_t first, uint32_t count);

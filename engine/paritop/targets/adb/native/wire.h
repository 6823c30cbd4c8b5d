/* The messages of paritop/core/wire.py. Every supported processor is little-endian, as they are. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { KIND_OK = 1, KIND_ERROR = 2, KIND_LOAD = 3, KIND_RUN = 4, KIND_STEP = 10, KIND_ACCELERATION = 11 };
enum { MAX_RANK = 32 };

typedef struct {
  char *name;
  uint32_t type; /* ONNX's number for the element type */
  uint32_t rank;
  int64_t dims[MAX_RANK];
  uint64_t size; /* in bytes */
  void *data;
} Tensor;

/* It owns everything that it points to. */
typedef struct {
  uint32_t kind, text_count, tensor_count;
  char **texts;
  Tensor *tensors;
} Message;

typedef enum { READ_OK, READ_END, READ_GARBLED, READ_NO_MEMORY } ReadResult;

/* Whatever the result, the message is then to be freed. */
ReadResult read_message(int fd, Message *message);
bool write_message(int fd, const Message *message);
void free_message(Message *message);

/* The bytes that a tensor's type and shape call for. False for an unknown type or an impossible shape. */
bool measure_tensor(const Tensor *tensor, uint64_t *size);

/* Memory for the caller to fill, aligned and padded as vectorised kernels need. NULL if there is none. */
void *allocate_data(uint64_t size);

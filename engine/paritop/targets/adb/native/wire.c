#define _POSIX_C_SOURCE 200809L
#include "wire.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_TEXT = 1 << 26, MAX_COUNT = 1 << 16, ALIGNMENT = 64, PADDING = 128 };
static const uint64_t MAX_BYTES = UINT64_C(1) << 36;
static const uint8_t ELEMENT_BYTES[] = {0, 4, 1, 1, 2, 2, 4, 8, 0, 1, 2, 8, 4, 8, 8, 16};

bool measure_tensor(const Tensor *tensor, uint64_t *size) {
  if (tensor->type >= sizeof ELEMENT_BYTES || !ELEMENT_BYTES[tensor->type] || tensor->rank > MAX_RANK) return false;
  *size = ELEMENT_BYTES[tensor->type];
  for (uint32_t axis = 0; axis < tensor->rank; axis++) {
    if (tensor->dims[axis] < 0 || __builtin_mul_overflow(*size, (uint64_t)tensor->dims[axis], size)) return false;
  }
  return *size <= MAX_BYTES;
}

void *allocate_data(uint64_t size) {
  void *data;
  if (size > MAX_BYTES || posix_memalign(&data, ALIGNMENT, size + PADDING)) return NULL;
  memset((char *)data + size, 0, PADDING); /* The rest costs no memory until the caller fills it. */
  return data;
}

static bool read_exactly(int fd, void *destination, uint64_t size) {
  for (char *next = destination; size;) {
    ssize_t count = read(fd, next, size);
    if (count <= 0) return false;
    next += count;
    size -= (uint64_t)count;
  }
  return true;
}

static ReadResult read_text(int fd, char **text) {
  uint32_t size;
  if (!read_exactly(fd, &size, sizeof size)) return READ_END;
  if (size > MAX_TEXT) return READ_GARBLED;
  if (!(*text = calloc(size + 1, 1))) return READ_NO_MEMORY;
  if (!read_exactly(fd, *text, size)) return READ_END;
  return strlen(*text) == size ? READ_OK : READ_GARBLED;
}

static ReadResult read_tensor(int fd, Tensor *tensor) {
  ReadResult result = read_text(fd, &tensor->name);
  if (result != READ_OK) return result;
  if (!read_exactly(fd, &tensor->type, 4) || !read_exactly(fd, &tensor->rank, 4)) return READ_END;
  if (tensor->rank > MAX_RANK) return READ_GARBLED;
  if (!read_exactly(fd, tensor->dims, 8 * tensor->rank) || !read_exactly(fd, &tensor->size, 8)) return READ_END;
  uint64_t expected;
  if (!measure_tensor(tensor, &expected) || tensor->size != expected) return READ_GARBLED;
  if (!(tensor->data = allocate_data(tensor->size))) return READ_NO_MEMORY;
  return read_exactly(fd, tensor->data, tensor->size) ? READ_OK : READ_END;
}

ReadResult read_message(int fd, Message *message) {
  uint32_t header[3];
  *message = (Message){0};
  if (!read_exactly(fd, header, sizeof header)) return READ_END;
  if (header[1] > MAX_COUNT || header[2] > MAX_COUNT) return READ_GARBLED;
  message->kind = header[0];
  message->texts = calloc(header[1] + 1, sizeof(char *));
  message->tensors = calloc(header[2] + 1, sizeof(Tensor));
  ReadResult result = message->texts && message->tensors ? READ_OK : READ_NO_MEMORY;
  while (result == READ_OK && message->text_count < header[1]) {
    result = read_text(fd, &message->texts[message->text_count++]);
  }
  while (result == READ_OK && message->tensor_count < header[2]) {
    result = read_tensor(fd, &message->tensors[message->tensor_count++]);
  }
  return result;
}

void free_message(Message *message) {
  for (uint32_t i = 0; i < message->text_count; i++) free(message->texts[i]);
  for (uint32_t i = 0; i < message->tensor_count; i++) {
    free(message->tensors[i].name);
    free(message->tensors[i].data);
  }
  free(message->texts);
  free(message->tensors);
  *message = (Message){0};
}

/* Small fields are gathered, since each write becomes an adb packet that waits for its acknowledgement. */
typedef struct {
  int fd;
  bool broken;
  size_t used;
  char bytes[1 << 16];
} Output;

static void write_exactly(Output *output, const char *next, uint64_t size) {
  while (size && !output->broken) {
    ssize_t count = write(output->fd, next, size);
    if (count <= 0) {
      output->broken = true;
    } else {
      next += count;
      size -= (uint64_t)count;
    }
  }
}

static void put(Output *output, const void *data, uint64_t size) {
  if (size > sizeof output->bytes - output->used) {
    write_exactly(output, output->bytes, output->used);
    write_exactly(output, data, size);
    output->used = 0;
  } else if (size) {
    memcpy(output->bytes + output->used, data, size);
    output->used += size;
  }
}

static void put_text(Output *output, const char *text) {
  uint32_t size = (uint32_t)strlen(text);
  put(output, &size, sizeof size);
  put(output, text, size);
}

bool write_message(int fd, const Message *message) {
  Output output = {.fd = fd};
  uint32_t header[] = {message->kind, message->text_count, message->tensor_count};
  put(&output, header, sizeof header);
  for (uint32_t i = 0; i < message->text_count; i++) put_text(&output, message->texts[i]);
  for (uint32_t i = 0; i < message->tensor_count; i++) {
    const Tensor *tensor = &message->tensors[i];
    put_text(&output, tensor->name);
    put(&output, &tensor->type, 4);
    put(&output, &tensor->rank, 4);
    put(&output, tensor->dims, 8 * tensor->rank);
    put(&output, &tensor->size, 8);
    put(&output, tensor->data, tensor->size);
  }
  write_exactly(&output, output.bytes, output.used);
  return !output.broken;
}

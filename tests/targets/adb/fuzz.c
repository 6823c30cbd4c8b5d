/* Feeds damaged input to the runner's parsers. Build it with the sanitizers, and with wire.c, serve.c and tflite_file.c.
 *
 *   fuzz SEED RUNS EXAMPLE...      feeds each example as it is, and then RUNS mutations of them
 *
 * It prints how many inferences ran, how many entries it found, and its peak memory in kB.
 * With -fsanitize=fuzzer -DLIBFUZZER, libFuzzer drives it instead. */
#define _GNU_SOURCE
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime.h"
#include "tflite_file.h"

static unsigned long inferences, entries;

static bool load(const char *path) {
  accelerator.kind = accelerator.title = "it";
  share = (Share){.taken = !!*path, .total = 2};
  add_left(&share, path);
  return require_share();
}

/* Every byte of every input is read, and as many as are asked for go back. */
static bool echo(const Call *call) {
  inferences++;
  for (uint32_t i = 0; i < call->input_count || i < call->output_count; i++) {
    if (i >= call->input_count) return fail("%s has no output %s", call->signature, call->outputs[i].name);
    Tensor copy = call->inputs[i];
    if (!fill_output(&copy, call->inputs[i].data, call->inputs[i].size)) return false;
    assert(copy.size == call->inputs[i].size);
    if (i < call->output_count) {
      copy.name = call->outputs[i].name;
      call->outputs[i] = copy;
    } else {
      free(copy.data);
    }
  }
  return true;
}

static void as_stream(const uint8_t *data, size_t size) {
  int requests = memfd_create("requests", 0), replies = memfd_create("replies", 0);
  assert(pwrite(requests, data, size, 0) == (ssize_t)size);
  serve(&(Runtime){.load = load, .run = echo}, requests, replies);
  lseek(replies, 0, SEEK_SET);
  for (ReadResult result = READ_OK; result == READ_OK;) { /* Whatever came in, what goes out is well formed. */
    Message reply;
    result = read_message(replies, &reply);
    assert(result == READ_END || (result == READ_OK && (reply.kind == KIND_OK || reply.kind == KIND_ERROR)));
    free_message(&reply);
  }
  close(requests);
  close(replies);
}

static void as_model(const uint8_t *data, size_t size) {
  if (size < 8) return;
  TfliteFile file = {.bytes = memcpy(malloc(size), data, size), .size = size};
  Entry entry;
  for (const char **key = (const char *[]){"", "second", NULL}; *key; key++) {
    if (!find_entry(&file, *key, &entry)) continue;
    for (uint32_t i = 0; i < 4; i++) {
      const char *alias = find_alias(&file, &entry, i % 2, i / 2);
      entries += alias && strlen(alias);
    }
  }
  disguise(&file);
  free(file.bytes);
  file.bytes = memcpy(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), data, size);
  assert(inline_weights(&file));
  munmap(file.bytes, file.size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  as_stream(data, size);
  as_model(data, size);
  return 0;
}

#ifndef LIBFUZZER
/* Not getrusage(): its peak survives exec, and so is at least that of the process that started this one. */
static unsigned long peak_kilobytes(void) {
  unsigned long peak = 0;
  FILE *status = fopen("/proc/self/status", "r");
  for (char line[256]; !peak && fgets(line, sizeof line, status);) sscanf(line, "VmHWM: %lu", &peak);
  fclose(status);
  return peak;
}

static uint8_t data[1 << 16];

static size_t read_example(const char *path) {
  FILE *example = fopen(path, "rb");
  size_t size = fread(data, 1, sizeof data, example);
  fclose(example);
  return size;
}

int main(int count, char **arguments) {
  static const uint32_t EDGES[] = {0, 1, 2, 16, 32, 33, 1 << 16, 1 << 26, 1 << 30, INT32_MAX, 1u << 31, UINT32_MAX};
  for (int i = 3; i < count; i++) LLVMFuzzerTestOneInput(data, read_example(arguments[i]));
  srand(atoi(arguments[1]));
  for (long runs = atol(arguments[2]); runs--;) {
    size_t size = read_example(arguments[3 + rand() % (count - 3)]);
    for (int changes = 1 + rand() % 3; changes-- && size > 4;) {
      size_t at = rand() % (size - 4), from = rand() % (size - 4);
      switch (rand() % 5) {
        case 0: data[at] ^= 1 << rand() % 8; break;
        case 1: size = at + 4; break;
        case 2: memmove(data + at, data + from, size - (at > from ? at : from)); break;
        default: memcpy(data + at, &EDGES[rand() % (sizeof EDGES / sizeof *EDGES)], 4);
      }
    }
    LLVMFuzzerTestOneInput(data, size);
  }
  printf("%lu %lu %lu\n", inferences, entries, peak_kilobytes());
}
#endif

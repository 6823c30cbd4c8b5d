/* Answering requests. Beyond what wire.py lists, a LOAD with no path asks for the notes again: whether TFLite
 * applies XNNPACK unasked shows only once it has seen the inputs. */
#define _POSIX_C_SOURCE 200809L
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "linux.h"
#include "runtime.h"

Accelerator accelerator;
Share share;
Adapter adapter;
static char failure[4096], note[512];
static bool unavailable;
static long long started, elapsed;

#define RECORD_FAILURE(is_unavailable)                   \
  va_list arguments;                                     \
  va_start(arguments, format);                           \
  vsnprintf(failure, sizeof failure, format, arguments); \
  va_end(arguments);                                     \
  unavailable = is_unavailable;                          \
  return false

bool fail(const char *format, ...) { RECORD_FAILURE(false); }
bool refuse(const char *format, ...) { RECORD_FAILURE(true); }

bool was_refused(void) { return unavailable; }

void set_note(const char *text) { snprintf(note, sizeof note, "%s", text); }

void add_left(Share *counted, const char *type) {
  if (counted->left_count == MAX_LEFT) return;
  char *added = counted->left[counted->left_count];
  snprintf(added, sizeof *counted->left, "%s", type);
  for (uint32_t i = 0; i < counted->left_count; i++) {
    if (!strcmp(counted->left[i], added)) return;
  }
  counted->left_count++;
}

bool require_share(void) {
  return share.taken > 0 || refuse("%s took none of the model's %d operators, so it would test nothing. "
                                   "Check that this device has it, and which operators and types it supports",
                                   accelerator.title, share.total);
}

static long long now(void) {
  Moment moment = {0};
  read_clock(STEADY_CLOCK, &moment);
  return moment.seconds * 1000000000 + moment.nanoseconds;
}

void start_clock(void) { started = now(); }
void stop_clock(void) { elapsed = now() - started; }

bool fill_output(Tensor *output, const void *source, uint64_t available) {
  if (!measure_tensor(output, &output->size)) {
    return fail("the output %s has a type or size that cannot be compared. Remove it from the model", output->name);
  }
  if (output->size > available) return fail("the runtime wrote only part of the output %s", output->name);
  if (!(output->data = allocate_data(output->size))) return fail("the device has no memory for %s", output->name);
  if (output->size) memcpy(output->data, source, output->size);
  return true;
}

bool send_text(int replies, char *text) {
  return write_message(replies, &(Message){.kind = KIND_OK, .text_count = !!*text, .texts = &text});
}

static bool send_acceleration(int replies) {
  if (!accelerator.kind || !share.taken) return send_text(replies, "");
  char taken[16], total[16], *texts[4 + MAX_LEFT] = {adapter.name, adapter.is_software ? "software" : "", taken, total};
  snprintf(taken, sizeof taken, "%d", share.taken);
  snprintf(total, sizeof total, "%d", share.total);
  for (uint32_t i = 0; i < share.left_count; i++) texts[4 + i] = share.left[i];
  return write_message(replies, &(Message){.kind = KIND_OK, .text_count = 4 + share.left_count, .texts = texts});
}

/* The runtime's log explains the failure, and adbd would let the reply overtake it. */
bool send_failure(int replies) {
  int unread;
  for (int i = 0; i < 100 && !ioctl(STDERR_FILENO, COUNT_UNREAD_OUTPUT, &unread) && unread; i++) poll(NULL, 0, 5);
  char *texts[] = {failure, "unavailable"};
  return write_message(replies, &(Message){.kind = KIND_ERROR, .text_count = 1 + unavailable, .texts = texts});
}

/* The outputs are named by every `stride`th text of the request, from the `first` on. */
static bool run(const Runtime *runtime, const Message *request, uint32_t first, uint32_t stride, const Message *inputs,
                Message *outputs) {
  uint32_t count = (request->text_count - first) / stride;
  if (!(outputs->tensors = calloc(count + 1, sizeof(Tensor)))) return fail("the device is out of memory");
  for (; outputs->tensor_count < count; outputs->tensor_count++) {
    char *name = strdup(request->texts[first + stride * outputs->tensor_count]);
    if (!(outputs->tensors[outputs->tensor_count].name = name)) return fail("the device is out of memory");
  }
  return runtime->run(&(Call){request->texts[0], inputs->tensor_count, count, inputs->tensors, outputs->tensors});
}

static bool send_outputs(int replies, uint32_t count, Tensor *outputs) {
  char digits[24], *text = digits;
  snprintf(digits, sizeof digits, "%lld", elapsed);
  return write_message(replies, &(Message){KIND_OK, 1, count, &text, outputs});
}

static bool answer_run(const Runtime *runtime, const Message *request, int replies) {
  Message outputs = {0};
  bool ran = run(runtime, request, 1, 1, request, &outputs);
  bool sent = ran ? send_outputs(replies, outputs.tensor_count, outputs.tensors) : send_failure(replies);
  free_message(&outputs);
  return sent;
}

/* Holds a tensor as the input of this name. It trades places with the one that was held. */
static bool hold(Message *held, const char *name, Tensor *tensor) {
  for (uint32_t i = 0; i < held->tensor_count; i++) {
    Tensor old = held->tensors[i];
    if (strcmp(old.name, name)) continue;
    held->tensors[i] = *tensor;
    held->tensors[i].name = old.name;
    old.name = tensor->name;
    *tensor = old;
    return true;
  }
  return fail("the runner holds no input called %s", name);
}

static bool hold_inputs(Message *held, Message *request) {
  if (*request->texts[1]) {
    free_message(held);
    *held = (Message){.tensor_count = request->tensor_count, .tensors = request->tensors};
    request->tensor_count = 0;
    request->tensors = NULL;
  }
  bool good = held->tensors || fail("no step has come before this one");
  for (uint32_t i = 0; good && i < request->tensor_count; i++) {
    good = hold(held, request->tensors[i].name, &request->tensors[i]);
  }
  return good;
}

static void keep_last_rows(Tensor *tensor, int rows) {
  if (tensor->rank != 3 || rows < 0 || rows >= tensor->dims[1] || !tensor->size) return;
  uint64_t batch = (uint64_t)tensor->dims[0], whole = tensor->size / batch;
  uint64_t kept = whole / (uint64_t)tensor->dims[1] * (uint64_t)rows;
  char *data = tensor->data;
  for (uint64_t i = 0; i < batch; i++) memmove(data + i * kept, data + (i + 1) * whole - kept, kept);
  tensor->dims[1] = rows;
  tensor->size = batch * kept;
}

static bool answer_step(const Runtime *runtime, Message *request, Message *held, int replies) {
  Message outputs = {0};
  uint32_t count = 0;
  Tensor *wanted = calloc(request->text_count / 3 + 1, sizeof(Tensor)); /* They own nothing. */
  bool good = wanted ? hold_inputs(held, request) : fail("the device is out of memory");
  good = good && run(runtime, request, 2, 3, held, &outputs);
  for (uint32_t i = 0; good && i < outputs.tensor_count; i++) {
    const char *next_input = request->texts[3 + 3 * i];
    int rows = 0;
    sscanf(request->texts[4 + 3 * i], "%9d", &rows);
    if (rows) {
      keep_last_rows(&outputs.tensors[i], rows);
      wanted[count++] = outputs.tensors[i];
    }
    if (*next_input) good = hold(held, next_input, &outputs.tensors[i]);
  }
  if (!good) free_message(held);
  bool sent = good ? send_outputs(replies, count, wanted) : send_failure(replies);
  free_message(&outputs);
  free(wanted);
  return sent;
}

/* Returns whether the answer was sent. */
static bool answer(const Runtime *runtime, Message *request, int replies, bool *loaded, Message *held) {
  bool is_load = request->kind == KIND_LOAD && request->text_count <= 1;
  bool is_run = request->kind == KIND_RUN && request->text_count;
  bool is_step = request->kind == KIND_STEP && request->text_count % 3 == 2;
  if (request->kind == KIND_STEP && !request->text_count) {
    free_message(held);
    return send_text(replies, "");
  }
  if (request->kind == KIND_ACCELERATION) return send_acceleration(replies);
  if (is_load && request->text_count) {
    *note = 0;
    share = (Share){0};
    *loaded = runtime->load(request->texts[0]);
    return *loaded ? send_text(replies, note) : send_failure(replies);
  }
  if (*loaded && is_load) return send_text(replies, note);
  if (*loaded && is_run) return answer_run(runtime, request, replies);
  if (*loaded && is_step) return answer_step(runtime, request, held, replies);
  fail(is_load || is_run || is_step ? "no model is loaded" : "the runner does not know this request");
  return send_failure(replies);
}

int serve(const Runtime *runtime, int requests, int replies) {
  Message held = {0};
  for (bool loaded = false;;) {
    Message request;
    ReadResult result = read_message(requests, &request);
    bool sent = result == READ_OK && answer(runtime, &request, replies, &loaded, &held);
    free_message(&request);
    if (result == READ_GARBLED || result == READ_NO_MEMORY) {
      const char *problem = result == READ_GARBLED ? "the request is garbled\n" : "the inputs do not fit in memory\n";
      write(STDERR_FILENO, problem, strlen(problem));
    }
    if (sent) continue;
    free_message(&held);
    return result == READ_END ? 0 : 1;
  }
}

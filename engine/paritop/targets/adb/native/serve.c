/* Answering requests. Beyond what wire.py lists, a LOAD with no path asks for the notes again: how much of a model
 * a delegate takes depends on the shapes of the inputs. */
#define _POSIX_C_SOURCE 200809L
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "linux.h"
#include "runtime.h"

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

bool note_share(const char *title, int taken, int total) {
  if (taken <= 0) {
    return refuse("%s took none of the model's %d nodes, so it would test nothing. "
                  "Check that this device has it, and which operators and types it supports", title, total);
  }
  snprintf(note, sizeof note, "%s took %d of %d nodes", title, taken, total);
  return true;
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

/* The runtime's log explains the failure, and adbd would let the reply overtake it. */
bool send_failure(int replies) {
  int unread;
  for (int i = 0; i < 100 && !ioctl(STDERR_FILENO, COUNT_UNREAD_OUTPUT, &unread) && unread; i++) poll(NULL, 0, 5);
  char *texts[] = {failure, "unavailable"};
  return write_message(replies, &(Message){.kind = KIND_ERROR, .text_count = 1 + unavailable, .texts = texts});
}

static bool run(const Runtime *runtime, const Message *request, Message *reply) {
  uint32_t count = request->text_count - 1;
  if (!(reply->tensors = calloc(count + 1, sizeof(Tensor)))) return fail("the device is out of memory");
  for (; reply->tensor_count < count; reply->tensor_count++) {
    char *name = strdup(request->texts[1 + reply->tensor_count]);
    if (!(reply->tensors[reply->tensor_count].name = name)) return fail("the device is out of memory");
  }
  return runtime->run(&(Call){request->texts[0], request->tensor_count, count, request->tensors, reply->tensors});
}

static bool answer_run(const Runtime *runtime, const Message *request, int replies) {
  Message reply = {.kind = KIND_OK};
  char digits[24], *text = digits;
  bool ran = run(runtime, request, &reply);
  snprintf(digits, sizeof digits, "%lld", elapsed);
  Message timed = {KIND_OK, 1, reply.tensor_count, &text, reply.tensors};
  bool sent = ran ? write_message(replies, &timed) : send_failure(replies);
  free_message(&reply);
  return sent;
}

/* Returns whether the answer was sent. */
static bool answer(const Runtime *runtime, const Message *request, int replies, bool *loaded) {
  bool is_load = request->kind == KIND_LOAD && request->text_count <= 1;
  bool is_run = request->kind == KIND_RUN && request->text_count;
  if (is_load && request->text_count) {
    *note = 0;
    *loaded = runtime->load(request->texts[0]);
    return *loaded ? send_text(replies, note) : send_failure(replies);
  }
  if (*loaded && is_load) return send_text(replies, note);
  if (*loaded && is_run) return answer_run(runtime, request, replies);
  fail(is_load || is_run ? "no model is loaded" : "the runner does not know this request");
  return send_failure(replies);
}

int serve(const Runtime *runtime, int requests, int replies) {
  for (bool loaded = false;;) {
    Message request;
    ReadResult result = read_message(requests, &request);
    bool sent = result == READ_OK && answer(runtime, &request, replies, &loaded);
    free_message(&request);
    if (result == READ_GARBLED || result == READ_NO_MEMORY) {
      const char *problem = result == READ_GARBLED ? "the request is garbled\n" : "the inputs do not fit in memory\n";
      write(STDERR_FILENO, problem, strlen(problem));
    }
    if (!sent) return result == READ_END ? 0 : 1;
  }
}

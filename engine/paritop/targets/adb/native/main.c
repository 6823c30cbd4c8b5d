/* paritop-runner RUNTIME LIBRARY VERSION [ACCELERATOR TITLE [LIBRARY [KEY VALUE]...]]
 * serves one runtime on stdin and stdout.
 *
 * These sources call only plain libc functions: no errno, FILE streams, thread-locals or libc structs.
 * Objects compiled from them can therefore be linked against Android's libc as well: see android/. */
#define _POSIX_C_SOURCE 200809L
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "linux.h"
#include "runtime.h"

static const Runtime *const RUNTIMES[] = {&ONNXRUNTIME, &LITERT, &TFLITE};
static int replies;

bool bind_function(void *library, const char *name, void *pointer) {
  void *address = dlsym(library, name);
  memcpy(pointer, &address, sizeof address);
  return address || refuse("the runtime's library lacks %s. Use another build of it", name);
}

void *open_accelerator(void) {
  void *library = dlopen(accelerator.library, RTLD_NOW);
  if (!library) refuse("%s does not load (%s). Check that this device has what it needs", accelerator.title, dlerror());
  return library;
}

/* A hang-up needs no asking for, and is seen here even while the main thread is stuck in an inference. */
static void *exit_on_hangup(void *unused) {
  PollRequest request = {.fd = replies};
  while (poll(&request, 1, -1) <= 0) {}
  _exit(0);
  return unused;
}

static bool read_accelerator(int count, char **words) {
  if (!count) return true;
  if (count != 2 && (count < 3 || count % 2 == 0)) return false;
  size_t options = count > 3 ? (size_t)(count - 3) / 2 : 0;
  char **halves = calloc(2 * options + 1, sizeof *halves);
  if (!halves) return false;
  for (size_t i = 0; i < 2 * options; i++) halves[i % 2 * options + i / 2] = words[3 + i];
  accelerator = (Accelerator){words[0], words[1], words[2], options, halves, halves + options};
  return true;
}

static const Runtime *start(const char *name, const char *path, const char **version) {
  for (size_t i = 0; i < sizeof RUNTIMES / sizeof *RUNTIMES; i++) {
    if (strcmp(RUNTIMES[i]->name, name)) continue;
    void *library = dlopen(path, RTLD_NOW);
    if (library) return RUNTIMES[i]->start(library, version) ? RUNTIMES[i] : NULL;
    refuse("the runtime does not load (%s). The device's system may be too old for it", dlerror());
    return NULL;
  }
  refuse("the runner knows no runtime called %s", name);
  return NULL;
}

int main(int count, char **arguments) {
  /* Whatever a runtime prints on stdout joins its log, and cannot land inside a reply. */
  replies = dup(STDOUT_FILENO);
  void *watcher;
  if (count < 4 || !read_accelerator(count - 4, arguments + 4)) return 2;
  if (replies < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0) return 2;
  if (start_thread(&watcher, NULL, exit_on_hangup, NULL)) return 2;
  const char *version = arguments[3];
  const Runtime *runtime = start(arguments[1], arguments[2], &version);
  if (!runtime) send_failure(replies);
  /* A runtime's destructors may wait for its threads, so they are not run. */
  _exit(runtime && send_text(replies, (char *)version) ? serve(runtime, STDIN_FILENO, replies) : 1);
}

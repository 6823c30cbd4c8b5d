/* LiteRT's GPU accelerator: OpenCL or OpenGL on Android, and WebGPU over Vulkan on Linux. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "census.h"
#include "linux.h"
#include "litert.h"

static struct {
#define GPU_MEMBER(result, name, ...) result (*name)(__VA_ARGS__);
  LITERT_GPU_FUNCTIONS(GPU_MEMBER)
} gpu;

static void keep(void *unused) { (void)unused; }

static int name_counter(Handle self, const char **name) {
  (void)self;
  *name = "paritop's counter";
  return 0;
}

static int place_counter(Handle self, int *hardware) {
  (void)self;
  *hardware = LITERT_CPU;
  return 0;
}

static int wrap_counter(Handle runtime, Handle environment, Handle self, Handle options, Handle *wrapper) {
  (void)runtime, (void)environment, (void)self, (void)options;
  static Delegate counter;
  counter = make_counter();
  return gpu.WrapDelegate(&counter, keep, wrapper);
}

/* Accelerators are applied in the order of their registration, so this one sees what the others have left. */
static int register_counter(void) {
  Handle counter;
  int status = gpu.CreateAccelerator(&counter);
  if (!status) status = gpu.SetAcceleratorGetName(counter, name_counter);
  if (!status) status = gpu.SetAcceleratorGetHardwareSupport(counter, place_counter);
  if (!status) status = gpu.SetDelegateFunction(counter, wrap_counter);
  return status ? status : gpu.RegisterAccelerator(rt.environment, counter, NULL, NULL);
}

bool start_on_gpu(void *library) {
#define BIND(result, name, ...)                                                             \
  if (!bind_function(library, "LiteRt" #name, &gpu.name)) {                                 \
    return refuse("this litert lacks LiteRt" #name ". For the GPU, use 2.1.6 or newer");    \
  }
  LITERT_GPU_FUNCTIONS(BIND)
  /* LiteRT would not say why it failed to load, and would go on without it. */
  if (!open_accelerator()) return false;
  static char folder[1024];
  snprintf(folder, sizeof folder, "%s", accelerator.library);
  char *slash = strrchr(folder, '/');
  *(slash ? slash : folder) = 0;
  EnvironmentOption where = {LITERT_LIBRARY_FOLDER, {LITERT_TEXT, folder}};
  int status = rt.CreateEnvironment(1, &where, &rt.environment);
  if (!status) status = register_counter();
  return !status || fail("litert cannot start (status %d)", status);
}

/* The options are TOML. The default precision is what an app gets: fp16 if the GPU has it, and otherwise fp32. */
static int set_precision(Handle options) {
  static char text[32];
  bool is_fp16 = !strcmp(accelerator.kind, "gpu-fp16");
  snprintf(text, sizeof text, "precision = %d\n", is_fp16 ? LITERT_DEFAULT_PRECISION : LITERT_FP32);
  Handle opaque;
  int status = gpu.CreateOpaqueOptions("gpu_options", text, keep, &opaque);
  return status ? status : gpu.AddOpaqueOptions(options, opaque);
}

static void read_adapter(const char *log) {
  static const char OPENING[] = "Selected adapter: ";
  const char *name = strstr(log, OPENING), *end = name ? strstr(name, ", arch=") : NULL;
  if (!end) return;
  name += strlen(OPENING);
  snprintf(adapter.name, sizeof adapter.name, "%.*s", (int)(end - name), name);
  adapter.is_software = strstr(end, "adapterType=CPU");
}

/* WebGPU tells only its log which adapter it chose, and that the driver failed: the call then succeeds all the same,
 * and leaves the outputs as they were. So the log goes through a pipe during a call, and is passed on afterwards. */
static int ends[2], usual_log = -1;

void listen_to_gpu(void) {
  int on = 1;
  if (usual_log < 0) {
    if (pipe(ends)) return;
    for (int i = 0; i < 2; i++) ioctl(ends[i], NEVER_BLOCK, &on);
    usual_log = dup(STDERR_FILENO);
  }
  dup2(ends[1], STDERR_FILENO);
}

bool review_gpu_log(void) {
  static const char *const FAILURES[] = {"Validation error: ", "Internal error: ", "Out of memory: ", "Device lost",
                                         "Device is lost", "device lost"};
  static char log[1 << 16];
  if (usual_log < 0) return true;
  dup2(usual_log, STDERR_FILENO);
  ssize_t size = read(ends[0], log, sizeof log - 1);
  if (size <= 0) return true;
  write(STDERR_FILENO, log, (size_t)size);
  log[size] = 0;
  read_adapter(log);
  for (size_t i = 0; i < sizeof FAILURES / sizeof *FAILURES; i++) {
    char line[256];
    const char *found = strstr(log, FAILURES[i]);
    if (!found || sscanf(found, "%255[^\n]", line) != 1) continue;
    return refuse("the GPU's driver failed on the model (%s). Try another device or driver", line);
  }
  return true;
}

int compile_on_gpu(Handle options) {
  int status = rt.SetOptionsHardwareAccelerators(options, LITERT_GPU | LITERT_CPU);
  if (!status) status = set_precision(options);
  return status ? status : rt.CreateCompiledModel(rt.environment, rt.model, options, &rt.compiled);
}

/* LiteRT's compiled-model interface: starting it, and loading a model. */
#include "litert.h"

#include <stdio.h>

#include "census.h"
#include "tflite_file.h"

LiteRt rt;
static TfliteFile file;
static bool takes_environment;

static bool ok(int status) { return !status || fail("litert cannot load the model (status %d)", status); }

static bool start(void *library, const char **version) {
#define BIND(result, name, ...) \
  if (!bind_function(library, "LiteRt" #name, &rt.name)) return false;
  LITERT_FUNCTIONS(BIND)
  int major = 0, minor = 0, patch = 0;
  sscanf(*version, "%3d.%3d.%3d", &major, &minor, &patch);
  takes_environment = (major * 1000 + minor) * 1000 + patch >= 2001006 || accelerator.kind;
  if (accelerator.kind) return start_on_gpu(library);
  int status = rt.CreateEnvironment(0, NULL, &rt.environment);
  return !status || fail("litert cannot start (status %d)", status);
}

static int compile_on_cpu(Handle options) {
  int status = rt.SetOptionsHardwareAccelerators(options, LITERT_CPU);
  return status ? status : rt.CreateCompiledModel(rt.environment, rt.model, options, &rt.compiled);
}

static void drop_compiled(void) {
  if (rt.compiled) rt.DestroyCompiledModel(rt.compiled);
  rt.compiled = NULL;
  rt.has_run = false;
}

static int compile(int (*on_hardware)(Handle options)) {
  drop_compiled();
  Handle options;
  int status = rt.CreateOptions(&options);
  if (status) return status;
  status = on_hardware(options);
  rt.DestroyOptions(options);
  return status;
}

bool litert_compile(void) {
  if (!accelerator.kind) return ok(compile(compile_on_cpu));
  if (!start_census(count_subgraphs(&file), true)) return false;
  int status = compile(compile_on_gpu);
  if (!status) return true;
  /* The model is not at fault if it loads without the GPU. */
  if (!start_census(count_subgraphs(&file), true) || !ok(compile(compile_on_cpu))) return false;
  drop_compiled();
  return refuse("%s refused the model (status %d)", accelerator.title, status);
}

static int read_from_path(const char *path) {
  if (takes_environment) return rt.CreateModelFromFile(rt.environment, path, &rt.model);
  return ((OldCreateModelFromFile *)(void (*)(void))rt.CreateModelFromFile)(path, &rt.model);
}

static int read_from_memory(const void *bytes, size_t size) {
  if (takes_environment) return rt.CreateModelFromBuffer(rt.environment, bytes, size, &rt.model);
  return ((OldCreateModelFromBuffer *)(void (*)(void))rt.CreateModelFromBuffer)(bytes, size, &rt.model);
}

static bool load(const char *path) {
  drop_compiled();
  if (rt.model) rt.DestroyModel(rt.model);
  rt.model = NULL;
  close_file(&file);
  if (!open_file(path, &file)) return fail("litert cannot load the model: it is not a TFLite file");
  int status = read_from_path(path);
  if (status == LITERT_UNSUPPORTED) {
    disguise(&file);
    status = read_from_memory(file.bytes, file.size);
    if (!remove_disguise(&file)) return fail("the device has no memory for the model");
  }
  if (!ok(status)) return false;
  if (!accelerator.kind) return litert_compile();
  listen_to_gpu();
  bool compiled = litert_compile();
  return review_gpu_log() && compiled;
}

static bool run(const Call *call) {
  if (!accelerator.kind) return litert_run(call);
  listen_to_gpu();
  bool ran = litert_run(call);
  if (!review_gpu_log() || !ran) return false;
  Entry entry;
  /* Subgraphs of loops and branches count with their caller, unless they may belong to another signature. */
  read_census(find_entry(&file, call->signature, &entry) && entry.has_siblings ? (int64_t)entry.subgraph : -1);
  return require_share();
}

const Runtime LITERT = {"litert", start, load, run};

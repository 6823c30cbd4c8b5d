/* LiteRT on the CPU: starting it, and loading a model. */
#include "litert.h"

#include <stdio.h>

#include "tflite_file.h"

LiteRt rt;
static TfliteFile file;
static bool takes_environment;

static bool ok(int status) { return !status || fail("litert cannot load the model (status %d)", status); }

static bool start(void *library, const char **version) {
#define BIND(result, name, ...) \
  if (!bind_function(library, "LiteRt" #name, &rt.name)) return false;
  LITERT_FUNCTIONS(BIND)
  if (accelerator.kind) return refuse("this interface of litert takes no delegate");
  int major = 0, minor = 0, patch = 0;
  sscanf(*version, "%3d.%3d.%3d", &major, &minor, &patch);
  takes_environment = (major * 1000 + minor) * 1000 + patch >= 2001006;
  int status = rt.CreateEnvironment(0, NULL, &rt.environment);
  return !status || fail("litert cannot start (status %d)", status);
}

bool litert_compile(void) {
  if (rt.compiled) rt.DestroyCompiledModel(rt.compiled);
  rt.compiled = NULL;
  rt.has_run = false;
  Handle options;
  if (!ok(rt.CreateOptions(&options))) return false;
  bool good = ok(rt.SetOptionsHardwareAccelerators(options, LITERT_CPU)) &&
              ok(rt.CreateCompiledModel(rt.environment, rt.model, options, &rt.compiled));
  rt.DestroyOptions(options);
  return good;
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
  if (rt.compiled) rt.DestroyCompiledModel(rt.compiled);
  if (rt.model) rt.DestroyModel(rt.model);
  rt.compiled = rt.model = NULL;
  close_file(&file);
  int status = read_from_path(path);
  if (status == LITERT_UNSUPPORTED && open_file(path, &file)) {
    disguise(&file);
    status = read_from_memory(file.bytes, file.size);
    if (!remove_disguise(&file)) return fail("the device has no memory for the model");
  }
  return ok(status) && litert_compile();
}

const Runtime LITERT = {"litert", start, load, litert_run};

/* ONNX Runtime. Its C interface is one table of functions, whose slots never move. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "nnapi.h"

typedef void *Handle;
typedef void *Status; /* NULL is success. */
typedef void (*Function)(void);
typedef struct {
  const Function *(*get_table)(uint32_t version);
  const char *(*get_version)(void);
} Base;
typedef void Logger(void *, int severity, const char *category, const char *id, const char *place, const char *text);

enum { TABLE_VERSION = 12, LOG_ALL = 0, LOG_ERRORS = 3, DEVICE_ALLOCATOR = 0, DEFAULT_MEMORY = 0, NNAPI_NO_CPU = 4 };

static const Function *table;
#define SLOT(number, result, ...) ((result(*)(__VA_ARGS__))table[number])
#define GetErrorMessage SLOT(2, const char *, Status)
#define CreateEnvWithCustomLogger SLOT(4, Status, Logger *, void *, int, const char *, Handle *)
#define DisableTelemetryEvents SLOT(6, Status, Handle)
#define CreateSession SLOT(7, Status, Handle, const char *, Handle, Handle *)
#define Run SLOT(9, Status, Handle, Handle, const char **, Handle *, size_t, const char **, size_t, Handle *)
#define CreateSessionOptions SLOT(10, Status, Handle *)
#define SetSessionLogSeverityLevel SLOT(22, Status, Handle, int)
#define CreateTensorWithDataAsOrtValue SLOT(49, Status, Handle, void *, size_t, const int64_t *, size_t, int, Handle *)
#define IsTensor SLOT(50, Status, Handle, int *)
#define GetTensorMutableData SLOT(51, Status, Handle, void **)
#define GetTensorElementType SLOT(60, Status, Handle, uint32_t *)
#define GetDimensionsCount SLOT(61, Status, Handle, size_t *)
#define GetDimensions SLOT(62, Status, Handle, int64_t *, size_t)
#define GetTensorTypeAndShape SLOT(65, Status, Handle, Handle *)
#define CreateCpuMemoryInfo SLOT(69, Status, int, int, Handle *)
#define ReleaseStatus SLOT(93, void, Status)
#define ReleaseSession SLOT(95, void, Handle)
#define ReleaseValue SLOT(96, void, Handle)
#define ReleaseTensorTypeAndShapeInfo SLOT(99, void, Handle)
#define AddSessionConfigEntry SLOT(130, Status, Handle, const char *, const char *)
#define SessionOptionsAppendExecutionProvider SLOT(216, Status, Handle, const char *, char **, char **, size_t)

static Handle environment, options, plain_options, memory, session;
static const char *doing;

static bool ok(Status status) {
  if (!status) return true;
  fail("onnxruntime cannot %s: %s", doing, GetErrorMessage(status));
  ReleaseStatus(status);
  return false;
}

/* Every version tells its verbose log where it placed the nodes, and then lists those of each provider, one a line.
 * By then NNAPI's have been fused into a few. */
static struct {
  int taken_unfused, total_unfused, left_to_list;
} placed;

static void read_log(void *unused, int severity, const char *category, const char *id, const char *place,
                     const char *text) {
  (void)unused, (void)category, (void)id, (void)place;
  if (severity >= LOG_ERRORS) {
    write(STDERR_FILENO, text, strlen(text));
    write(STDERR_FILENO, "\n", 1);
  }
  if (!accelerator.kind || session) return;
  char word[64];
  int count, total;
  if (sscanf(text, " All nodes placed on [%63[^]]]. Number of nodes: %d", word, &count) == 2 ||
      sscanf(text, " Node(s) placed on [%63[^]]]. Number of nodes: %d", word, &count) == 2) {
    bool is_chosen = !strncasecmp(word, accelerator.kind, strlen(accelerator.kind));
    share.total += count;
    share.taken += is_chosen ? count : 0;
    placed.left_to_list = is_chosen ? 0 : count;
  } else if (placed.left_to_list > 0 && *text == ' ' && sscanf(text, " %63s", word) == 1) {
    placed.left_to_list--;
    add_left(&share, word);
  }
  const char *summary = strstr(text, "nodes in the graph: ");
  if (!summary) return;
  if (sscanf(summary, "nodes in the graph: %d number of nodes supported by NNAPI: %d", &total, &count) == 2) {
    placed.taken_unfused = count;
    placed.total_unfused = total;
  }
}

static bool add_provider(void *library) {
  Status (*add_nnapi)(Handle, uint32_t) = NULL;
  Status status = NULL;
  if (strcmp(accelerator.kind, "NNAPI")) {
    status = SessionOptionsAppendExecutionProvider(options, accelerator.kind, NULL, NULL, 0);
  } else if (bind_function(library, "OrtSessionOptionsAppendExecutionProvider_Nnapi", &add_nnapi) &&
             find_nnapi_devices()) {
    name_nnapi_devices(0, nnapi.count); /* It offers them all to NNAPI, and is not told which one computes. */
    status = add_nnapi(options, NNAPI_NO_CPU);
  } else {
    return false;
  }
  if (!status) return ok(SetSessionLogSeverityLevel(options, LOG_ALL));
  return refuse("onnxruntime lacks %s here (%s). Name a build that has it in `libraries`", accelerator.title,
                GetErrorMessage(status));
}

static bool start(void *library, const char **version) {
  const Base *(*get_base)(void);
  if (!bind_function(library, "OrtGetApiBase", &get_base)) return false;
  *version = get_base()->get_version();
  if (!(table = get_base()->get_table(TABLE_VERSION))) return fail("onnxruntime %s is too old. Upgrade it", *version);
  doing = "start";
  /* Some versions tell NNAPI's share to the environment's log, and not to the session's. */
  int level = accelerator.kind ? LOG_ALL : LOG_ERRORS;
  return ok(CreateEnvWithCustomLogger(read_log, NULL, level, "paritop", &environment)) &&
         ok(DisableTelemetryEvents(environment)) && ok(CreateSessionOptions(&options)) &&
         ok(CreateSessionOptions(&plain_options)) &&
         ok(AddSessionConfigEntry(options, "session.intra_op.allow_spinning", "0")) &&
         ok(CreateCpuMemoryInfo(DEVICE_ALLOCATOR, DEFAULT_MEMORY, &memory)) &&
         (!accelerator.kind || add_provider(library));
}

/* A driver may turn down what ONNX Runtime took for it. The model is not at fault if it loads without that driver. */
static bool blame_provider(const char *path, Status failure) {
  Handle plain;
  if (ok(CreateSession(environment, path, plain_options, &plain))) {
    ReleaseSession(plain);
    refuse("%s refused the model (%s). Check which operators it supports", accelerator.title, GetErrorMessage(failure));
  }
  ReleaseStatus(failure);
  return false;
}

static bool load(const char *path) {
  if (session) ReleaseSession(session);
  session = NULL;
  doing = "load the model";
  memset(&placed, 0, sizeof placed);
  Handle created;
  Status status = CreateSession(environment, path, options, &created);
  if (status) return accelerator.kind ? blame_provider(path, status) : ok(status);
  session = created;
  if (!accelerator.kind) return true;
  if (share.taken && placed.taken_unfused) {
    share.taken = placed.taken_unfused;
    share.total = placed.total_unfused;
  }
  if (share.total) return require_share();
  return refuse("onnxruntime does not say whether %s took any node. Use a full build of it", accelerator.title);
}

static bool read_output(Handle value, Tensor *output) {
  int is_tensor = 0;
  if (value && !ok(IsTensor(value, &is_tensor))) return false;
  if (!is_tensor) return fail("the output %s is not a tensor. Remove it from the model", output->name);
  Handle shape;
  size_t rank = 0;
  void *data;
  if (!ok(GetTensorTypeAndShape(value, &shape))) return false;
  bool described = ok(GetTensorElementType(shape, &output->type)) && ok(GetDimensionsCount(shape, &rank)) &&
                   (rank <= MAX_RANK || fail("the output %s has more than %d axes", output->name, MAX_RANK)) &&
                   ok(GetDimensions(shape, output->dims, rank));
  ReleaseTensorTypeAndShapeInfo(shape);
  output->rank = (uint32_t)rank;
  return described && ok(GetTensorMutableData(value, &data)) && fill_output(output, data, UINT64_MAX);
}

static bool run(const Call *call) {
  size_t inputs = call->input_count, total = inputs + call->output_count;
  const char **names = calloc(total + 1, sizeof *names);
  Handle *values = calloc(total + 1, sizeof *values);
  bool good = (names && values) || fail("the device is out of memory");
  doing = "run the model";
  for (size_t i = 0; good && i < inputs; i++) {
    const Tensor *in = &call->inputs[i];
    names[i] = in->name;
    int type = (int)in->type;
    good = ok(CreateTensorWithDataAsOrtValue(memory, in->data, in->size, in->dims, in->rank, type, &values[i]));
  }
  for (size_t i = inputs; good && i < total; i++) names[i] = call->outputs[i - inputs].name;
  start_clock();
  good = good && ok(Run(session, NULL, names, values, inputs, names + inputs, call->output_count, values + inputs));
  stop_clock();
  for (size_t i = inputs; good && i < total; i++) good = read_output(values[i], &call->outputs[i - inputs]);
  for (size_t i = 0; values && i < total; i++) {
    if (values[i]) ReleaseValue(values[i]);
  }
  free(names);
  free(values);
  return good;
}

const Runtime ONNXRUNTIME = {"onnxruntime", start, load, run};

/* TensorFlow Lite's delegates, and proof that one really runs something. */
#include <string.h>

#include "census.h"
#include "nnapi.h"
#include "tflite.h"

typedef enum { BEFORE, AFTER, MOMENTS } When;

static Delegate counters[MOMENTS], *chosen;
static bool counted_default;
static uint32_t nnapi_choice;

static Delegate *(*create)(const void *options);
static Delegate *(*create_external)(char **keys, char **values, size_t count, void (*report)(const char *));
static void (*destroy)(Delegate *);
static GpuOptions (*gpu_defaults)(void);
static NnapiOptions (*nnapi_defaults)(void);

static bool is(const char *kind) { return !strcmp(accelerator.kind, kind); }

static bool find(void *library, const char *name, void *pointer) {
  return bind_function(library, name, pointer) ||
         refuse("%s is missing: its library lacks %s. Use another build of it", accelerator.title, name);
}

bool find_delegate(void *library) {
  if (!accelerator.kind) return true;
  if (accelerator.library && !(library = open_accelerator())) return false;
  if (is("xnnpack")) {
    return find(library, "TfLiteXNNPackDelegateCreate", &create) &&
           find(library, "TfLiteXNNPackDelegateDelete", &destroy);
  }
  if (is("nnapi")) {
    return find(library, "TfLiteNnapiDelegateCreate", &create) &&
           find(library, "TfLiteNnapiDelegateDelete", &destroy) &&
           find(library, "TfLiteNnapiDelegateOptionsDefault", &nnapi_defaults) && find_nnapi_devices();
  }
  if (is("gpu") || is("gpu-fp16")) {
    return find(library, "TfLiteGpuDelegateV2Create", &create) &&
           find(library, "TfLiteGpuDelegateV2Delete", &destroy) &&
           find(library, "TfLiteGpuDelegateOptionsV2Default", &gpu_defaults);
  }
  return find(library, "tflite_plugin_create_delegate", &create_external) &&
         find(library, "tflite_plugin_destroy_delegate", &destroy);
}

static Delegate *create_chosen(void) {
  if (gpu_defaults) {
    GpuOptions options = gpu_defaults();
    options.allows_precision_loss = is("gpu-fp16");
    return create(&options);
  }
  if (nnapi_defaults) {
    NnapiOptions options = nnapi_defaults();
    name_nnapi_devices(nnapi_choice, 1);
    options.device = nnapi.names[nnapi_choice];
    options.disallows_cpu = true;
    options.allows_fp16 = false;
    return create(&options);
  }
  if (create_external) return create_external(accelerator.keys, accelerator.values, accelerator.option_count, complain);
  return create(NULL);
}

static bool count(When when) {
  counters[when] = make_counter();
  return !tf.InterpreterModifyGraphWithDelegate(tf.interpreter, &counters[when]) ||
         fail("litert cannot run the model: %s", tf.complaints);
}

static const char *reason(void) { return *tf.complaints ? tf.complaints : "it gave no reason"; }

bool refuse_model(void) {
  return refuse("%s refused the model (%s). Check that this device has it, and which operators it supports",
                accelerator.title, reason());
}

bool apply_delegate(uint32_t subgraphs) {
  if (!start_census(subgraphs, false) || !count(BEFORE)) return false;
  if (!accelerator.kind) return true;
  if (!(chosen = create_chosen())) {
    return refuse("%s did not start (%s). Check its options", accelerator.title, reason());
  }
  return tf.InterpreterModifyGraphWithDelegate(tf.interpreter, chosen) ? refuse_model() : count(AFTER);
}

bool review_delegation(int64_t subgraph) {
  /* Some builds apply XNNPACK unasked, during the first allocation. */
  if (!accelerator.kind && !counted_default && !(counted_default = count(AFTER))) return false;
  read_census(subgraph);
  if (accelerator.kind) return require_share();
  set_note(share.taken ? "" : "XNNPACK off");
  return true;
}

void choose_first_device(void) { nnapi_choice = 0; }

bool choose_next_device(void) { return nnapi_choice + 1 < nnapi.count && ++nnapi_choice; }

void drop_delegate(void) {
  if (chosen) destroy(chosen);
  chosen = NULL;
  counted_default = false;
}

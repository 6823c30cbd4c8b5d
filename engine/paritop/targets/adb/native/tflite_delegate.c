/* TensorFlow Lite's delegates, and proof that one really runs something.
 *
 * The C interface does not say what a delegate took. But every delegate is shown the nodes that are left, so ones
 * that only count them are applied before and after it. They count again whenever a new shape redoes the delegation. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "nnapi.h"
#include "tflite.h"

typedef enum { BEFORE, AFTER_CHOSEN, AFTER_DEFAULT, MOMENTS } When;
typedef struct {
  Context *context;
  int left[MOMENTS];
} Census;

static Census *censuses; /* one for each subgraph, in order */
static uint32_t census_count;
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
  if (accelerator.library && !(library = dlopen(accelerator.library, RTLD_NOW))) {
    return refuse("%s does not load (%s). Check that this device has what it needs", accelerator.title, dlerror());
  }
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

static int count_nodes(Context *context, Delegate *counter) {
  Census *census = censuses, *end = censuses + census_count;
  while (census < end && census->context && census->context != context) census++;
  Integers *plan;
  if (census == end || context->get_plan(context, &plan)) return 1;
  int left = 0;
  for (int i = 0; i < plan->count; i++) {
    Handle node;
    Kernel *kernel;
    if (context->get_node(context, plan->items[i], &node, &kernel)) return 1;
    left += kernel->code != DELEGATE_KERNEL;
  }
  census->context = context;
  for (When when = (When)(counter - counters); when < MOMENTS; when++) census->left[when] = left;
  return 0;
}

static bool count(When when) {
  counters[when] = (Delegate){.prepare = count_nodes, .flags = ALLOWS_DYNAMIC_TENSORS};
  return !tf.InterpreterModifyGraphWithDelegate(tf.interpreter, &counters[when]) ||
         fail("litert cannot run the model: %s", tf.complaints);
}

static const char *reason(void) { return *tf.complaints ? tf.complaints : "it gave no reason"; }

bool refuse_model(void) {
  return refuse("%s refused the model (%s). Check that this device has it, and which operators it supports",
                accelerator.title, reason());
}

bool apply_delegate(uint32_t subgraphs) {
  if (!(censuses = calloc(subgraphs + 1, sizeof *censuses))) return fail("the device is out of memory");
  census_count = subgraphs;
  if (!count(BEFORE)) return false;
  if (!accelerator.kind) return true;
  if (!(chosen = create_chosen())) {
    return refuse("%s did not start (%s). Check its options", accelerator.title, reason());
  }
  return tf.InterpreterModifyGraphWithDelegate(tf.interpreter, chosen) ? refuse_model() : count(AFTER_CHOSEN);
}

bool review_delegation(int64_t subgraph) {
  /* Some builds apply XNNPACK unasked, during the first allocation. */
  if (!accelerator.kind && !counted_default && !(counted_default = count(AFTER_DEFAULT))) return false;
  int total = 0, left = 0;
  for (uint32_t i = 0; i < census_count; i++) {
    if (subgraph >= 0 && subgraph != i) continue;
    total += censuses[i].left[BEFORE];
    left += censuses[i].left[AFTER_DEFAULT];
  }
  if (accelerator.kind) return note_share(accelerator.title, total - left, total);
  set_note("XNNPACK off");
  return left == total || note_share("XNNPACK", total - left, total);
}

void choose_first_device(void) { nnapi_choice = 0; }

bool choose_next_device(void) { return nnapi_choice + 1 < nnapi.count && ++nnapi_choice; }

void drop_delegate(void) {
  if (chosen) destroy(chosen);
  free(censuses);
  chosen = NULL;
  censuses = NULL;
  counted_default = false;
}

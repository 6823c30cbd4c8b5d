/* TensorFlow Lite's interpreter. The wire lists tensors in the order of the subgraph, which is how the first
 * subgraph is run. The others can be reached only through a signature, by its names for them. */
#include "tflite.h"

#include <stdio.h>
#include <string.h>

#include "tflite_file.h"

Tflite tf;
static TfliteFile file;
static Handle options, model;
static bool delegated, has_run;

typedef struct {
  const Call *call;
  Entry entry;
  Handle runner; /* NULL for the first subgraph */
} Job;

void complain(const char *text) {
  size_t used = strlen(tf.complaints);
  snprintf(tf.complaints + used, sizeof tf.complaints - used, "%s%s", used ? " " : "", text);
}

static void report(void *unused, const char *format, va_list arguments) {
  char text[512];
  (void)unused;
  vsnprintf(text, sizeof text, format, arguments);
  complain(text);
}

static bool ok(Status status) {
  if (!status) return true;
  return *tf.complaints ? fail("litert cannot run the model: %s", tf.complaints)
                        : fail("litert cannot run the model (status %d)", status);
}

static bool start(void *library, const char **version) {
#define BIND(result, name, ...) \
  if (!bind_function(library, "TfLite" #name, &tf.name)) return false;
  TFLITE_FUNCTIONS(BIND)
  *version = tf.Version();
  options = tf.InterpreterOptionsCreate();
  tf.InterpreterOptionsSetErrorReporter(options, report, NULL);
  return find_delegate(library);
}

static void drop_interpreter(void) {
  if (tf.interpreter) tf.InterpreterDelete(tf.interpreter);
  drop_delegate();
  tf.interpreter = NULL;
  delegated = has_run = false;
}

static bool create_interpreter(void) {
  *tf.complaints = 0;
  tf.interpreter = tf.InterpreterCreate(model, options);
  return tf.interpreter || fail("litert cannot load the model: %s", tf.complaints);
}

static bool load(const char *path) {
  drop_interpreter();
  choose_first_device();
  if (model) tf.ModelDelete(model);
  model = NULL;
  close_file(&file);
  bool opened = open_file(path, &file);
  if (opened && !inline_weights(&file)) return fail("the device has no memory for the model");
  if (!opened || !(model = tf.ModelCreate(file.bytes, file.size))) {
    return fail("litert cannot load the model: it is not a TFLite file");
  }
  return create_interpreter();
}

static bool delegate_once(void) { return delegated || (delegated = apply_delegate(count_subgraphs(&file))); }

static Handle tensor_at(const Job *job, Side side, uint32_t position) {
  Handle tensor = NULL;
  if (!job->runner) {
    tensor = (side == INPUTS ? tf.InterpreterGetInputTensor : tf.InterpreterGetOutputTensor)(tf.interpreter, position);
  } else {
    const char *alias = find_alias(&file, &job->entry, side, position);
    if (alias && side == INPUTS) tensor = tf.SignatureRunnerGetInputTensor(job->runner, alias);
    if (alias && side == OUTPUTS) tensor = tf.SignatureRunnerGetOutputTensor(job->runner, alias);
  }
  if (!tensor) refuse("the signature %s leaves out a tensor, which a device cannot reach", job->call->signature);
  return tensor;
}

static bool resize_input(const Job *job, uint32_t position) {
  const Tensor *input = &job->call->inputs[position];
  Handle tensor = tensor_at(job, INPUTS, position);
  if (!tensor) return false;
  if (wire_type(tf.TensorType(tensor)) != input->type) {
    return fail("the input %s has another type in the model", input->name);
  }
  int dims[MAX_RANK], rank = (int)input->rank;
  bool same = tf.TensorNumDims(tensor) == rank;
  for (int axis = 0; axis < rank; axis++) {
    if (input->dims[axis] > INT32_MAX) return fail("%s is too large for litert", input->name);
    dims[axis] = (int)input->dims[axis];
    same = same && tf.TensorDim(tensor, axis) == dims[axis];
  }
  if (same) return true;
  if (!job->runner) return ok(tf.InterpreterResizeInputTensor(tf.interpreter, position, dims, rank));
  const char *alias = find_alias(&file, &job->entry, INPUTS, position);
  return ok(tf.SignatureRunnerResizeInputTensor(job->runner, alias, dims, rank));
}

/* It costs nothing unless a shape or the delegates have changed. */
static bool allocate(const Job *job) {
  Status status =
      job->runner ? tf.SignatureRunnerAllocateTensors(job->runner) : tf.InterpreterAllocateTensors(tf.interpreter);
  return accelerator.kind && (status == DELEGATE_FAILED || status == DELEGATE_UNFIT) ? refuse_model() : ok(status);
}

static bool write_input(const Job *job, uint32_t position) {
  const Tensor *input = &job->call->inputs[position];
  Handle tensor = tensor_at(job, INPUTS, position);
  if (!input->size) return true;
  if (!tf.TensorData(tensor) || tf.TensorByteSize(tensor) != input->size) {
    return fail("litert cannot give the input %s this shape", input->name);
  }
  memcpy(tf.TensorData(tensor), input->data, input->size);
  return true;
}

static bool read_output(const Job *job, uint32_t position) {
  Tensor *output = &job->call->outputs[position];
  Handle tensor = tensor_at(job, OUTPUTS, position);
  if (!tensor) return false;
  output->type = wire_type(tf.TensorType(tensor));
  output->rank = (uint32_t)tf.TensorNumDims(tensor);
  if (output->rank > MAX_RANK) return fail("the output %s has more than %d axes", output->name, MAX_RANK);
  for (uint32_t axis = 0; axis < output->rank; axis++) output->dims[axis] = tf.TensorDim(tensor, (int32_t)axis);
  return fill_output(output, tf.TensorData(tensor), tf.TensorData(tensor) ? tf.TensorByteSize(tensor) : 0);
}

static bool infer(const Job *job) {
  const Call *call = job->call;
  bool good = true;
  for (uint32_t i = 0; good && i < call->input_count; i++) good = resize_input(job, i);
  /* Subgraphs of loops and branches count with their caller, unless they may belong to another signature. */
  int64_t reviewed = job->entry.has_siblings ? (int64_t)job->entry.subgraph : -1;
  good = good && delegate_once() && allocate(job) && review_delegation(reviewed) && allocate(job);
  for (uint32_t i = 0; good && i < call->input_count; i++) good = write_input(job, i);
  start_clock();
  good = good && ok(job->runner ? tf.SignatureRunnerInvoke(job->runner) : tf.InterpreterInvoke(tf.interpreter));
  stop_clock();
  for (uint32_t i = 0; good && i < call->output_count; i++) good = read_output(job, i);
  return good;
}

static bool run(const Call *call) {
  Job job = {.call = call};
  *tf.complaints = 0;
  if (!tf.interpreter) return fail("no model is loaded");
  if (!find_entry(&file, call->signature, &job.entry)) {
    return fail("the model has no signature called %s", call->signature);
  }
  if (job.entry.counts[INPUTS] != call->input_count || job.entry.counts[OUTPUTS] != call->output_count) {
    return fail("the model has %u inputs and %u outputs, and the request does not", job.entry.counts[INPUTS],
                job.entry.counts[OUTPUTS]);
  }
  /* Asking for a signature's runner lets the default delegate choose its nodes, so ours goes first. */
  bool good = !job.entry.subgraph || delegate_once();
  if (good && job.entry.subgraph) {
    good = ok(!(job.runner = tf.InterpreterGetSignatureRunner(tf.interpreter, call->signature)));
  }
  good = good && infer(&job);
  if (job.runner) tf.SignatureRunnerDelete(job.runner);
  /* A failure may have removed the delegates, and the next run would then pass without them. */
  if (good) return has_run = true;
  bool is_untried = !has_run && was_refused();
  drop_interpreter();
  return is_untried && choose_next_device() && create_interpreter() && run(call);
}

const Runtime TFLITE = {"tflite", start, load, run};

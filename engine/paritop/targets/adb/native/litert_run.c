/* One inference on LiteRT. It takes buffers in the order of the subgraph, as the wire does, whatever the order of
 * the signature. The caller supplies the outputs' memory, and may learn their sizes only from the run itself. */
#define _DEFAULT_SOURCE
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "litert.h"
#include "tflite_file.h"

/* An input or output of the subgraph. */
typedef struct Port {
  Handle tensor;
  uint32_t element;
  struct Port *owner; /* The first port of the same tensor, which has the memory for them all. */
  void *data;
  uint64_t capacity, mapped;
} Port;

/* One call's state. Inputs come first in `ports` and `buffers`. */
typedef struct {
  const Call *call;
  size_t signature, inputs, outputs;
  Port *ports;
  Handle *buffers;
  Layout *layouts;
} Job;

enum { UNWRITTEN = 0xA5, SPARE_BYTES = 1 << 28, GUARD_BYTES = 1 << 16 };

static bool ok(int status) { return !status || fail("litert cannot run the model (status %d)", status); }

static void release(Port *port) {
  if (port->mapped) munmap(port->data, port->mapped);
  port->data = NULL;
  port->mapped = 0;
}

/* An output that grows during a run may be written past its stated size, unchecked. So it is followed by spare
 * addresses, which cost nothing until written, and then by forbidden ones, where an overrun stops the runner. */
static bool reserve(Port *port, uint64_t size) {
  release(port);
  port->capacity = size;
  for (uint64_t spare = SPARE_BYTES; spare >= GUARD_BYTES; spare /= 4) {
    uint64_t usable = (size + spare) / GUARD_BYTES * GUARD_BYTES + GUARD_BYTES;
    void *data = mmap(NULL, usable + GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (data == MAP_FAILED) continue;
    port->data = data;
    port->mapped = usable + GUARD_BYTES;
    if (!mprotect(data, usable, PROT_READ | PROT_WRITE)) return true;
    release(port);
  }
  return false;
}

/* A file with no signatures is given one by LiteRT, so the empty key means the first. */
static bool find_subgraph(Job *job, Handle *subgraph) {
  size_t count;
  if (!ok(rt.GetNumModelSignatures(rt.model, &count))) return false;
  for (job->signature = 0; job->signature < count; job->signature++) {
    Handle signature;
    const char *key;
    if (!ok(rt.GetModelSignature(rt.model, job->signature, &signature))) return false;
    if (!ok(rt.GetSignatureKey(signature, &key))) return false;
    if (*job->call->signature && strcmp(key, job->call->signature)) continue;
    return ok(rt.GetSignatureSubgraph(signature, subgraph));
  }
  return fail("the model has no signature called %s", job->call->signature);
}

static bool describe_ports(Job *job) {
  Handle subgraph;
  size_t inputs, outputs;
  if (!find_subgraph(job, &subgraph) || !ok(rt.GetNumSubgraphInputs(subgraph, &inputs)) ||
      !ok(rt.GetNumSubgraphOutputs(subgraph, &outputs))) {
    return false;
  }
  if (inputs != job->inputs || outputs != job->outputs) {
    return fail("the model has %zu inputs and %zu outputs, and the request does not", inputs, outputs);
  }
  for (size_t i = 0; i < inputs + outputs; i++) {
    Port *port = &job->ports[i];
    TensorType type;
    int status = i < inputs ? rt.GetSubgraphInput(subgraph, i, &port->tensor)
                            : rt.GetSubgraphOutput(subgraph, i - inputs, &port->tensor);
    if (!ok(status) || !ok(rt.GetRankedTensorType(port->tensor, &type))) return false;
    port->element = type.element;
    for (port->owner = job->ports; port->owner->tensor != port->tensor;) port->owner++;
    if (i >= inputs) {
      job->call->outputs[i - inputs].type = wire_type(type.element);
    } else if (job->call->inputs[i].type != wire_type(type.element)) {
      return fail("the input %s has another type in the model", job->call->inputs[i].name);
    } else {
      port->data = job->call->inputs[i].data;
      port->capacity = job->call->inputs[i].size;
    }
  }
  return true;
}

static bool to_layout(const Tensor *tensor, Layout *layout) {
  if (tensor->rank > LITERT_MAX_RANK) return fail("%s has more than the 8 axes that litert allows", tensor->name);
  *layout = (Layout){.rank = tensor->rank};
  for (uint32_t axis = 0; axis < tensor->rank; axis++) {
    if (tensor->dims[axis] > INT32_MAX) return fail("%s is too large for litert", tensor->name);
    layout->dims[axis] = (int32_t)tensor->dims[axis];
  }
  return true;
}

static bool resize_inputs(const Job *job) {
  if (!rt.compiled && !litert_compile()) return false;
  for (size_t i = 0; i < job->inputs; i++) {
    const Tensor *input = &job->call->inputs[i];
    Layout wanted, current;
    if (!to_layout(input, &wanted)) return false;
    if (!ok(rt.GetCompiledModelInputTensorLayout(rt.compiled, job->signature, i, &current))) return false;
    if (wanted.rank == current.rank && !memcmp(wanted.dims, current.dims, wanted.rank * sizeof(int32_t))) continue;
    /* A model that has run still points at that run's buffers, and would check the new sizes against them. */
    if (rt.has_run) return litert_compile() && resize_inputs(job);
    if (!input->size) return fail("litert cannot make the input %s empty on a device", input->name);
    if (rt.CompiledModelResizeInputTensor(rt.compiled, job->signature, i, wanted.dims, wanted.rank)) {
      return fail("litert cannot give the input %s this shape", input->name);
    }
  }
  return true;
}

/* Sets the outputs' shapes to what LiteRT now holds, and reports whether any has outgrown its memory. */
static bool measure_outputs(const Job *job, bool allocate, bool *grew) {
  *grew = false;
  if (!ok(rt.GetCompiledModelOutputTensorLayouts(rt.compiled, job->signature, job->outputs, job->layouts, allocate))) {
    return false;
  }
  for (size_t i = 0; i < job->outputs; i++) {
    Tensor *output = &job->call->outputs[i];
    Port *port = &job->ports[job->inputs + i];
    output->rank = job->layouts[i].rank;
    if (output->rank > LITERT_MAX_RANK) return fail("%s has more than the 8 axes that litert allows", output->name);
    for (uint32_t axis = 0; axis < output->rank; axis++) output->dims[axis] = job->layouts[i].dims[axis];
    if (!measure_tensor(output, &output->size)) return fill_output(output, NULL, 0);
    if (port->owner != port || (port->data && output->size <= port->capacity)) continue;
    if (!reserve(port, output->size)) return fail("the device has no memory for %s", output->name);
    *grew = true;
  }
  return true;
}

/* Runs the model once, with every output's memory first set to `filler`. */
static bool invoke(const Job *job, int filler) {
  size_t total = job->inputs + job->outputs;
  bool good = true;
  for (size_t i = 0; good && i < total; i++) {
    const Port *port = &job->ports[i], *owner = port->owner;
    const Tensor *tensor = i < job->inputs ? &job->call->inputs[i] : &job->call->outputs[i - job->inputs];
    TensorType type = {.element = port->element, .layout = {.rank = 1}};
    if (i >= job->inputs && owner == port) memset(port->data, filler, port->capacity);
    /* The only empty buffer that LiteRT accepts has the shape [0]. An input needs none. */
    if (!tensor->size && i < job->inputs) continue;
    good = (!tensor->size || to_layout(tensor, &type.layout)) &&
           ok(rt.CreateTensorBufferFromHostMemory(&type, owner->data, owner->capacity, NULL, &job->buffers[i]));
  }
  rt.has_run = true;
  start_clock();
  good = good && ok(rt.RunCompiledModel(rt.compiled, job->signature, job->inputs, job->buffers, job->outputs,
                                     job->buffers + job->inputs));
  stop_clock();
  for (size_t i = 0; i < total; i++) {
    if (job->buffers[i]) rt.DestroyTensorBuffer(job->buffers[i]);
    job->buffers[i] = NULL;
  }
  return good;
}

/* Whether or not a run survives an output that outgrows its memory, the size is known for the next attempt. */
static bool invoke_until_outputs_fit(const Job *job, int filler) {
  for (size_t attempt = 0; attempt <= job->outputs; attempt++) {
    bool grew;
    if (!resize_inputs(job) || !measure_outputs(job, !rt.has_run, &grew)) return false;
    bool ran = invoke(job, filler);
    if (!measure_outputs(job, false, &grew)) return false;
    if (!grew) return ran;
    if (!litert_compile()) return false;
  }
  return fail("the sizes of the model's outputs keep changing. Give them fixed sizes");
}

static bool holds_only(const void *data, uint64_t size, int value) {
  const unsigned char *bytes = data;
  return size && bytes[0] == value && !memcmp(bytes, bytes + 1, size - 1);
}

/* Some operators put their result in memory of their own, out of the caller's reach, and report success.
 * An output that still holds the filler is believed only if a run with another filler overwrites that too. */
static bool read_outputs(const Job *job) {
  bool doubtful = false;
  for (size_t i = 0; i < job->outputs; i++) {
    Tensor *output = &job->call->outputs[i];
    const Port *owner = job->ports[job->inputs + i].owner;
    if (!fill_output(output, owner->data, owner->capacity)) return false;
    doubtful |= holds_only(output->data, output->size, UNWRITTEN);
  }
  if (!doubtful) return true;
  bool ran = invoke(job, 0);
  for (size_t i = 0; i < job->outputs; i++) {
    const Tensor *output = &job->call->outputs[i];
    if (!holds_only(output->data, output->size, UNWRITTEN)) continue;
    if (!ran || holds_only(job->ports[job->inputs + i].owner->data, output->size, 0)) {
      return fail("the output %s is out of reach", output->name);
    }
  }
  return true;
}

bool litert_run(const Call *call) {
  size_t total = (size_t)call->input_count + call->output_count;
  Job job = {.call = call, .inputs = call->input_count, .outputs = call->output_count};
  job.ports = calloc(total + 1, sizeof(Port));
  job.buffers = calloc(total + 1, sizeof(Handle));
  job.layouts = calloc(total + 1, sizeof(Layout));
  bool good = ((job.ports && job.buffers && job.layouts) || fail("the device is out of memory")) &&
              describe_ports(&job) && invoke_until_outputs_fit(&job, UNWRITTEN) && read_outputs(&job);
  for (size_t i = job.inputs; job.ports && i < total; i++) release(&job.ports[i]);
  free(job.ports);
  free(job.buffers);
  free(job.layouts);
  return good;
}

/* A TFLite external delegate that replaces one kind of float operator with a copy of its input.
 * Its option `fault` makes that copy depend on the runs before it.
 * The structures declare only as much of the interpreter's ABI as that takes. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef struct { int size, data[64]; } Ints;
typedef struct { Ints *inputs, *outputs; } Node;
typedef struct { int type; float *data; Ints *dims; void *rest[11]; } Tensor;
typedef struct Context Context;
typedef struct Delegate Delegate;

typedef struct {
    void *init, *free;
    int (*prepare)(Context *, Node *), (*invoke)(Context *, Node *);
    void *profiling;
    int32_t builtin_code;
    const char *custom_name;
    int version;
    void *rest[8];
} Kernel;

struct Context {
    size_t tensor_count;
    int (*plan)(Context *, Ints **);
    Tensor *tensors;
    void *impl;
    int (*resize)(Context *, Tensor *, Ints *);
    void *report, *add_tensors;
    int (*node)(Context *, int, Node **, Kernel **);
    int (*replace)(Context *, Kernel, const Ints *, Delegate *);
};

struct Delegate {
    intptr_t op;
    int (*prepare)(Context *, Delegate *);
    void *rest[8];
};

static char fault[16];
static int runs;
static float first[64], last[64];

static int is(const char *name) { return !strcmp(fault, name); }

static void spoil(float *values, size_t count) {
    for (size_t i = 0; i < count && i < 64; i++) {
        float given = values[i];
        if (!runs) first[i] = given;
        if (is("cold") && !runs) values[i] = 0;
        if (is("spent") && runs) values[i] = 0;
        if (is("stuck")) values[i] = first[i];
        if (is("leaky") && runs) values[i] += (last[i] - given) / 64;
        if (is("jitter")) values[i] *= 1 + 2e-7f * ((runs + i) % 3);
        last[i] = given;
    }
    runs++;
}

static int shape(Context *context, Node *node) {
    Ints *from = context->tensors[node->inputs->data[0]].dims, *dims = malloc(sizeof(Ints));
    memcpy(dims, from, sizeof(int) * (1 + from->size));
    return context->resize(context, &context->tensors[node->outputs->data[0]], dims);
}

static int copy(Context *context, Node *node) {
    Tensor *from = &context->tensors[node->inputs->data[0]];
    size_t bytes = sizeof(float);
    for (int i = 0; i < from->dims->size; i++) bytes *= from->dims->data[i];
    memcpy(context->tensors[node->outputs->data[0]].data, from->data, bytes);
    spoil(context->tensors[node->outputs->data[0]].data, bytes / sizeof(float));
    return 0;
}

static int claim(Context *context, Delegate *delegate) {
    Ints *plan, taken = {0};
    runs = 0;
    context->plan(context, &plan);
    for (int i = 0; i < plan->size; i++) {
        Node *node;
        Kernel *kernel;
        context->node(context, plan->data[i], &node, &kernel);
        if (kernel->builtin_code == delegate->op) taken.data[taken.size++] = plan->data[i];
    }
    Kernel kernel = {.prepare = shape, .invoke = copy, .custom_name = "skip", .version = 1};
    return context->replace(context, kernel, &taken, delegate);
}

Delegate *tflite_plugin_create_delegate(char **keys, char **values, size_t count, void (*report)(const char *)) {
    const char *op = NULL;
    fault[0] = 0;
    for (size_t i = 0; i < count; i++) {
        if (!strcmp(keys[i], "op")) op = values[i];
        if (!strcmp(keys[i], "fault")) strncpy(fault, values[i], sizeof fault - 1);
    }
    if (!op) {
        report("the option op is required");
        return NULL;
    }
    Delegate *delegate = calloc(1, sizeof(Delegate));
    *delegate = (Delegate){.op = atoi(op), .prepare = claim};
    return delegate;
}

void tflite_plugin_destroy_delegate(Delegate *delegate) { free(delegate); }

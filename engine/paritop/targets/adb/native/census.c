#include "census.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
  Context *context;
  Share share;
} Census;

static Census *censuses; /* one for each subgraph, in order */
static uint32_t census_count;
static bool in_litert;

bool start_census(uint32_t subgraphs, bool is_litert) {
  free(censuses);
  censuses = calloc((size_t)subgraphs + 1, sizeof *censuses);
  census_count = censuses ? subgraphs : 0;
  in_litert = is_litert;
  return censuses || fail("the device is out of memory");
}

/* A delegate may keep later ones out of some subgraphs, so in LiteRT the order of the visits says nothing. */
static Census *find_census(Context *context) {
  for (uint32_t i = 0; i < census_count; i++) {
    Census *census = &censuses[i];
    if (!census->context && !in_litert) census->context = context;
    if (!census->context && !context->acquire(context, (int)i, &census->context)) context->release(context, (int)i);
    if (census->context == context) return census;
  }
  return NULL;
}

static bool count_nodes(Context *context, const Integers *nodes, Share *counted) {
  for (int i = 0; i < nodes->count; i++) {
    Node *node;
    Kernel *kernel;
    if (context->get_node(context, nodes->items[i], &node, &kernel)) return false;
    if (kernel->code != DELEGATE_KERNEL) {
      counted->total++;
      add_left(counted, kernel->code == CUSTOM_KERNEL && kernel->name ? kernel->name : operator_name(kernel->code));
    } else if (in_litert && kernel->name && strstr(kernel->name, "NNPack")) { /* XNNPACK, or its successor YNNPACK */
      if (!count_nodes(context, node->partition->replaced, counted)) return false;
    } else {
      counted->taken += node->partition->replaced->count;
      counted->total += node->partition->replaced->count;
    }
  }
  return true;
}

static int count_subgraph(Context *context, Delegate *counter) {
  (void)counter;
  Census *census = find_census(context);
  Integers *plan;
  if (!census || context->get_plan(context, &plan)) return 1;
  census->share = (Share){0};
  return !count_nodes(context, plan, &census->share);
}

Delegate make_counter(void) { return (Delegate){.prepare = count_subgraph, .flags = ALLOWS_DYNAMIC_TENSORS}; }

void read_census(int64_t subgraph) {
  share = (Share){0};
  for (uint32_t i = 0; i < census_count; i++) {
    if (subgraph >= 0 && subgraph != i) continue;
    const Share *part = &censuses[i].share;
    share.taken += part->taken;
    share.total += part->total;
    for (uint32_t j = 0; j < part->left_count; j++) add_left(&share, part->left[j]);
  }
}

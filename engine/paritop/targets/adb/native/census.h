/* Counting the operators that a delegate has taken, and those that it has left to the CPU.
 *
 * TFLite's C interface does not tell either, and LiteRT's tells only a total. But every delegate is shown the graph as
 * it stands, so one that takes nothing is applied last to look. It looks again whenever a new shape redoes the rest. */
#pragma once

#include "runtime.h"
#include "tflite_abi.h"

/* Forgets the last model. With `is_litert`, XNNPACK's operators count as left, since LiteRT applies it after the GPU.
 * Without, a counter must also be applied before any other delegate, to learn the order of the subgraphs. */
bool start_census(uint32_t subgraphs, bool is_litert);
Delegate make_counter(void);
/* Adds up one subgraph, or all if that is negative, in `share`. */
void read_census(int64_t subgraph);

/* The name of one of TFLite's built-in operators. */
const char *operator_name(int32_t code);

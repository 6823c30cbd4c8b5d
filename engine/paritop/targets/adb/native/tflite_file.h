/* A .tflite file in memory. Nothing in it is trusted. */
#pragma once

#include "wire.h"

typedef struct {
  int fd;
  uint8_t *bytes;
  uint64_t size;
} TfliteFile;

bool open_file(const char *path, TfliteFile *file);
/* Does nothing unless the file is open. */
void close_file(TfliteFile *file);

/* Google's tools put weights behind the FlatBuffer, where the C interface of TFLite 2.16 does not look. This moves them
 * inside, in a copy in memory. A file of 2 GB cannot be changed so, and stays as it is. False if memory is short. */
bool inline_weights(TfliteFile *file);

/* LiteRT's model loader rejects variable tensors and intermediates, which fused LSTMs have. The interpreter behind
 * it runs them, and reads the same memory afresh when the model is compiled. So they are hidden while it looks. */
void disguise(const TfliteFile *file);
/* Puts the file's own bytes back, at the same address. */
bool remove_disguise(const TfliteFile *file);

/* A way to call the model. */
typedef enum { INPUTS, OUTPUTS } Side;
typedef struct {
  uint32_t subgraph, counts[2];
  bool has_siblings;
  uint64_t signature; /* its position in the file */
} Entry;

uint32_t count_subgraphs(const TfliteFile *file);
/* The empty key means the first subgraph. */
bool find_entry(const TfliteFile *file, const char *key, Entry *entry);
/* The signature's name for one of its subgraph's inputs or outputs, or NULL. */
const char *find_alias(const TfliteFile *file, const Entry *entry, Side side, uint32_t position);

/* ONNX's number for one of the runtime's element types, or 0 where the wire has none. */
uint32_t wire_type(uint32_t element);

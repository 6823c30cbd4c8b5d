#define _DEFAULT_SOURCE
#include "tflite_file.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Field numbers in TFLite's FlatBuffers schema. */
enum { MODEL_SUBGRAPHS = 2, MODEL_SIGNATURES = 7, SUBGRAPH_TENSORS = 0, SUBGRAPH_INPUTS = 1, SUBGRAPH_OPERATORS = 3 };
enum { SIGNATURE_INPUTS = 0, SIGNATURE_KEY = 2, SIGNATURE_SUBGRAPH = 4, ALIAS_NAME = 0, ALIAS_TENSOR = 1 };
enum { TENSOR_IS_VARIABLE = 5, TENSOR_VARIANTS = 9, OPERATOR_MUTATING_INPUTS = 7, OPERATOR_INTERMEDIATES = 8 };
enum { MODEL_BUFFERS = 4, BUFFER_OFFSET = 1, BUFFER_SIZE = 2, OPERATOR_OPTIONS_OFFSET = 9 };

/* Positions are offsets into the file. 0 means absent, and anything outside the file reads as absent. */
static bool holds(const TfliteFile *file, uint64_t position, uint64_t size) {
  return position && position < file->size && size <= file->size - position;
}

static uint32_t number(const TfliteFile *file, uint64_t position, size_t size) {
  uint32_t value = 0;
  if (holds(file, position, size)) memcpy(&value, file->bytes + position, size);
  return value;
}

static void erase(const TfliteFile *file, uint64_t position, size_t size) {
  if (number(file, position, size)) memset(file->bytes + position, 0, size);
}

static uint64_t follow(const TfliteFile *file, uint64_t position) {
  uint32_t distance = number(file, position, 4);
  return distance ? position + distance : 0;
}

static uint64_t field(const TfliteFile *file, uint64_t table, uint32_t index) {
  uint64_t layout = table - (uint64_t)(int64_t)(int32_t)number(file, table, 4);
  uint32_t entry = 4 + 2 * index;
  uint32_t distance = entry < number(file, layout, 2) ? number(file, layout + entry, 2) : 0;
  return distance ? table + distance : 0;
}

/* A vector of 4-byte items. */
typedef struct {
  uint64_t first;
  uint32_t count;
} Vector;

static Vector vector(const TfliteFile *file, uint64_t table, uint32_t index) {
  uint64_t start = follow(file, field(file, table, index)), count = number(file, start, 4);
  return (Vector){start + 4, holds(file, start, 4 + 4 * count) ? (uint32_t)count : 0};
}

static uint64_t item(Vector items, uint64_t index) { return index < items.count ? items.first + 4 * index : 0; }

static const char *text(const TfliteFile *file, uint64_t table, uint32_t index) {
  uint64_t start = follow(file, field(file, table, index)), size = number(file, start, 4);
  return holds(file, start, 5 + size) && !file->bytes[start + 4 + size] ? (char *)file->bytes + start + 4 : NULL;
}

static uint64_t root(const TfliteFile *file) {
  uint32_t position;
  memcpy(&position, file->bytes, sizeof position);
  return position;
}

static void for_each(const TfliteFile *file, uint64_t table, uint32_t index, void visit(const TfliteFile *, uint64_t)) {
  Vector tables = vector(file, table, index);
  for (uint32_t i = 0; i < tables.count; i++) visit(file, follow(file, item(tables, i)));
}

uint32_t count_subgraphs(const TfliteFile *file) { return vector(file, root(file), MODEL_SUBGRAPHS).count; }

/* In both tables the field of the outputs follows that of the inputs. */
static Vector ports(const TfliteFile *file, const Entry *entry, Side side) {
  uint64_t subgraph = follow(file, item(vector(file, root(file), MODEL_SUBGRAPHS), entry->subgraph));
  return vector(file, subgraph, SUBGRAPH_INPUTS + side);
}

bool find_entry(const TfliteFile *file, const char *key, Entry *entry) {
  Vector signatures = vector(file, root(file), MODEL_SIGNATURES);
  *entry = (Entry){.has_siblings = signatures.count > 1};
  for (uint32_t i = 0; *key && !entry->signature && i < signatures.count; i++) {
    uint64_t signature = follow(file, item(signatures, i));
    const char *name = text(file, signature, SIGNATURE_KEY);
    if (name && !strcmp(name, key)) entry->signature = signature;
  }
  entry->subgraph = number(file, field(file, entry->signature, SIGNATURE_SUBGRAPH), 4);
  for (Side side = INPUTS; side <= OUTPUTS; side++) entry->counts[side] = ports(file, entry, side).count;
  return entry->signature || !*key;
}

const char *find_alias(const TfliteFile *file, const Entry *entry, Side side, uint32_t position) {
  uint32_t tensor = number(file, item(ports(file, entry, side), position), 4);
  Vector aliases = vector(file, entry->signature, SIGNATURE_INPUTS + side);
  for (uint32_t i = 0; i < aliases.count; i++) {
    uint64_t alias = follow(file, item(aliases, i));
    if (number(file, field(file, alias, ALIAS_TENSOR), 4) == tensor) return text(file, alias, ALIAS_NAME);
  }
  return NULL;
}

uint32_t wire_type(uint32_t element) {
  static const uint8_t TYPES[] = {0, 1, 6, 2, 7, 0, 9, 5, 14, 3, 10, 11, 15, 13, 0, 0, 12, 4};
  return element < sizeof TYPES ? TYPES[element] : 0;
}

static void disguise_tensor(const TfliteFile *file, uint64_t tensor) {
  erase(file, field(file, tensor, TENSOR_IS_VARIABLE), 1);
  erase(file, follow(file, field(file, tensor, TENSOR_VARIANTS)), 4);
}

static void disguise_operator(const TfliteFile *file, uint64_t operator) {
  erase(file, follow(file, field(file, operator, OPERATOR_MUTATING_INPUTS)), 4);
  erase(file, follow(file, field(file, operator, OPERATOR_INTERMEDIATES)), 4);
}

static void disguise_subgraph(const TfliteFile *file, uint64_t subgraph) {
  for_each(file, subgraph, SUBGRAPH_TENSORS, disguise_tensor);
  for_each(file, subgraph, SUBGRAPH_OPERATORS, disguise_operator);
}

void disguise(const TfliteFile *file) { for_each(file, root(file), MODEL_SUBGRAPHS, disguise_subgraph); }

bool open_file(const char *path, TfliteFile *file) {
  int fd = open(path, O_RDONLY);
  if (fd < 0) return false;
  int64_t size = lseek(fd, 0, SEEK_END);
  void *bytes = size < 8 ? MAP_FAILED : mmap(NULL, (size_t)size, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0);
  if (bytes == MAP_FAILED) {
    close(fd);
    return false;
  }
  *file = (TfliteFile){fd, bytes, (uint64_t)size};
  return true;
}

static uint64_t wide_field(const TfliteFile *file, uint64_t table, uint32_t index) {
  uint64_t position = field(file, table, index);
  return position ? number(file, position, 4) | (uint64_t)number(file, position + 4, 4) << 32 : 0;
}

/* Where the bytes of a buffer are, if they are behind the FlatBuffer. Offsets of 0 and 1 mean that they are not. */
static bool lies_behind(const TfliteFile *file, uint64_t item, uint64_t *offset, uint64_t *size) {
  *offset = wide_field(file, follow(file, item), BUFFER_OFFSET);
  *size = wide_field(file, follow(file, item), BUFFER_SIZE);
  return *offset > 1 && holds(file, *offset, *size);
}

static bool has_options_behind(const TfliteFile *file) {
  Vector subgraphs = vector(file, root(file), MODEL_SUBGRAPHS);
  for (uint32_t i = 0; i < subgraphs.count; i++) {
    Vector operators = vector(file, follow(file, item(subgraphs, i)), SUBGRAPH_OPERATORS);
    for (uint32_t j = 0; j < operators.count; j++) {
      if (wide_field(file, follow(file, item(operators, j)), OPERATOR_OPTIONS_OFFSET) > 1) return true;
    }
  }
  return false;
}

/* A Buffer table whose one field is a vector, which follows it on the boundary that the kernels expect. */
typedef struct {
  uint8_t padding[44];
  uint16_t layout[4];
  uint32_t to_layout, to_vector, size;
} InlineBuffer;

static uint64_t padded(uint64_t size) { return (size + 63) / 64 * 64; }

bool inline_weights(TfliteFile *file) {
  Vector buffers = vector(file, root(file), MODEL_BUFFERS);
  uint64_t offset, size, structure = file->size, added = 0;
  for (uint32_t i = 0; i < buffers.count && added <= INT32_MAX; i++) {
    if (!lies_behind(file, item(buffers, i), &offset, &size)) continue;
    structure = offset < structure ? offset : structure;
    added += sizeof(InlineBuffer) + padded(size);
  }
  uint64_t end = padded(structure), total = end + added + sizeof(InlineBuffer); /* Kernels read a little too far. */
  if (!added || total >= INT32_MAX || buffers.first + 4 * (uint64_t)buffers.count > structure) return true;
  if (has_options_behind(file)) return true;
  uint8_t *copy = mmap(NULL, total, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (copy == MAP_FAILED) return false;
  memcpy(copy, file->bytes, structure);
  for (uint32_t i = 0; i < buffers.count; i++) {
    if (!lies_behind(file, item(buffers, i), &offset, &size)) continue;
    InlineBuffer buffer = {.layout = {6, 8, 4}, .to_layout = 8, .to_vector = 4, .size = (uint32_t)size};
    uint32_t distance = (uint32_t)(end + offsetof(InlineBuffer, to_layout) - item(buffers, i));
    memcpy(copy + item(buffers, i), &distance, sizeof distance);
    memcpy(copy + end, &buffer, sizeof buffer);
    memcpy(copy + end + sizeof buffer, file->bytes + offset, size);
    end += sizeof buffer + padded(size);
  }
  munmap(file->bytes, file->size);
  file->bytes = copy;
  file->size = total;
  return true;
}

bool remove_disguise(const TfliteFile *file) {
  return mmap(file->bytes, file->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, file->fd, 0) != MAP_FAILED;
}

void close_file(TfliteFile *file) {
  if (!file->bytes) return;
  munmap(file->bytes, file->size);
  close(file->fd);
  *file = (TfliteFile){0};
}

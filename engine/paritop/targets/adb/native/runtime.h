/* What the runner needs from a runtime, and offers it. Each function returns false after `fail` or `refuse`. */
#pragma once

#include "wire.h"

typedef struct {
  const char *signature;
  uint32_t input_count, output_count;
  const Tensor *inputs;
  Tensor *outputs; /* They come named. The runtime sets their types and shapes, and calls `fill_output`. */
} Call;

/* A delegate or an execution provider. */
typedef struct {
  const char *kind; /* NULL for the runtime's normal kernels */
  const char *title, *library;
  size_t option_count;
  char **keys, **values;
} Accelerator;

/* How much of a model an accelerator took, and the types of the operators that it left to the CPU, each once. */
enum { MAX_LEFT = 48 };
typedef struct {
  int taken, total;
  uint32_t left_count;
  char left[MAX_LEFT][48];
} Share;

/* What computes. The name is empty unless the runtime tells. */
typedef struct {
  char name[256];
  bool is_software;
} Adapter;

typedef struct {
  const char *name;
  bool (*start)(void *library, const char **version); /* It corrects the version, if the library knows its own. */
  bool (*load)(const char *path);                     /* It drops the previous model, even if it then fails. */
  bool (*run)(const Call *call);
} Runtime;

extern const Runtime ONNXRUNTIME, LITERT, TFLITE;
extern Accelerator accelerator;
extern Share share;
extern Adapter adapter;

/* Answers requests until they end. Returns the exit status. */
int serve(const Runtime *runtime, int requests, int replies);
bool send_text(int replies, char *text);
bool send_failure(int replies);

/* Records why the request failed, and returns false. */
bool fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Likewise, where the model is not at fault: its check is skipped. */
bool refuse(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Which of those two came last. */
bool was_refused(void);
/* Says how the model really runs. */
void set_note(const char *text);
void add_left(Share *counted, const char *type);
/* Refuses the model if `share` says that the accelerator took nothing. */
bool require_share(void);

/* These enclose the inference itself. */
void start_clock(void);
void stop_clock(void);

/* Looks up a function of the library and stores its address. */
bool bind_function(void *library, const char *name, void *pointer);
/* Loads the accelerator's own library, or refuses and returns NULL. */
void *open_accelerator(void);

/* Copies into an output whose type and shape are set. `available` is how many bytes `source` holds. */
bool fill_output(Tensor *output, const void *source, uint64_t available);

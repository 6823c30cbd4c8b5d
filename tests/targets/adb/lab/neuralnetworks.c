/* A stand-in for Android's libneuralnetworks.so. It lists devices and builds models, and computes nothing.
 * DEVICES gives each one's name, its type and whether it takes operators. It also claims to be Android 14. */
#include <stdint.h>

typedef struct { const char *name; int32_t type, able; } Device;
static const Device devices[] = {DEVICES};
static uint32_t operations;

int __system_property_get(const char *name, char *value) {
  for (const char *wanted = "ro.build.version.sdk"; *wanted;) if (*name++ != *wanted++) return *value = 0;
  value[0] = '3', value[1] = '4', value[2] = 0;
  return 2;
}

int ANeuralNetworks_getDeviceCount(uint32_t *count) { return *count = sizeof devices / sizeof *devices, 0; }
int ANeuralNetworks_getDevice(uint32_t index, const Device **device) { return *device = &devices[index], 0; }
int ANeuralNetworksDevice_getName(const Device *device, const char **name) { return *name = device->name, 0; }
int ANeuralNetworksDevice_getType(const Device *device, int32_t *type) { return *type = device->type, 0; }
int ANeuralNetworksDevice_getFeatureLevel(const Device *device, int64_t *level) { return *level = 30, 0; }
int64_t ANeuralNetworks_getRuntimeFeatureLevel(void) { return 30; }
int ANeuralNetworksModel_create(void **model) { return operations = 0, *model = &operations, 0; }
int ANeuralNetworksModel_addOperation(void) { return operations++, 0; }

int ANeuralNetworksModel_getSupportedOperationsForDevices(void *model, const Device **chosen, uint32_t count, char *takes) {
  char able = 0;
  while (count--) able |= chosen[count]->able;
  for (uint32_t i = 0; i < operations; i++) takes[i] = able;
  return 0;
}

long syscall(long, ...);
int ASharedMemory_create(const char *name, unsigned long size) {
  enum { MEMFD_CREATE = 319, FTRUNCATE = 77 };
  long fd = syscall(MEMFD_CREATE, "", 0);
  return syscall(FTRUNCATE, fd, size), fd;
}

#define MAKES(name, ...) int ANeuralNetworks##name(__VA_ARGS__, void **made) { return *made = &operations, 0; }
MAKES(Compilation_create, void *model)
MAKES(Compilation_createForDevices, void *model, void *chosen, uint32_t count)
MAKES(Execution_create, void *compilation)
MAKES(Burst_create, void *compilation)
MAKES(Memory_createFromFd, unsigned long size, int protection, int fd, unsigned long offset)

#define SUCCEEDS(name) int ANeuralNetworks##name(void) { return 0; }
SUCCEEDS(Model_addOperand) SUCCEEDS(Model_setOperandValue) SUCCEEDS(Model_setOperandValueFromMemory)
SUCCEEDS(Model_identifyInputsAndOutputs) SUCCEEDS(Model_relaxComputationFloat32toFloat16) SUCCEEDS(Model_finish)
SUCCEEDS(Model_free) SUCCEEDS(Memory_free) SUCCEEDS(Burst_free)
SUCCEEDS(Compilation_setPreference) SUCCEEDS(Compilation_setPriority) SUCCEEDS(Compilation_finish)
SUCCEEDS(Compilation_free) SUCCEEDS(Execution_setInput) SUCCEEDS(Execution_setOutput) SUCCEEDS(Execution_free)
SUCCEEDS(Execution_setInputFromMemory) SUCCEEDS(Execution_setOutputFromMemory) SUCCEEDS(Execution_setReusable)
SUCCEEDS(Execution_compute) SUCCEEDS(Execution_burstCompute) SUCCEEDS(Execution_startCompute)
SUCCEEDS(Event_wait) SUCCEEDS(Event_free)

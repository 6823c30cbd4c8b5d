#include "nnapi.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

enum { UNKNOWN_DEVICE, OTHER_DEVICE, CPU_DEVICE, GPU_DEVICE, DEDICATED_DEVICE };

NnapiDevices nnapi;

bool find_nnapi_devices(void) {
  int (*get_count)(uint32_t *), (*get_device)(uint32_t, void **);
  int (*get_name)(const void *, const char **), (*get_type)(const void *, int32_t *);
  uint32_t count;
  void *library = dlopen("libneuralnetworks.so", RTLD_NOW);
  if (!library) return refuse("NNAPI does not load (%s). Use another device", dlerror());
  if (!bind_function(library, "ANeuralNetworks_getDeviceCount", &get_count) ||
      !bind_function(library, "ANeuralNetworks_getDevice", &get_device) ||
      !bind_function(library, "ANeuralNetworksDevice_getName", &get_name) ||
      !bind_function(library, "ANeuralNetworksDevice_getType", &get_type) || get_count(&count)) {
    return refuse("NNAPI does not list its devices, so it might use the CPU. Use another device");
  }
  static const int32_t WANTED[] = {DEDICATED_DEVICE, GPU_DEVICE, OTHER_DEVICE, UNKNOWN_DEVICE};
  for (size_t rank = 0; rank < sizeof WANTED / sizeof *WANTED; rank++) {
    for (uint32_t i = 0; i < count && nnapi.count < MAX_NNAPI_DEVICES; i++) {
      void *device;
      const char *name;
      int32_t type;
      if (get_device(i, &device) || get_name(device, &name) || get_type(device, &type)) continue;
      if (type == WANTED[rank] && strcmp(name, "nnapi-reference")) nnapi.names[nnapi.count++] = name;
    }
  }
  return nnapi.count || refuse("NNAPI has only the CPU on this device, so it would test nothing. Try the GPU");
}

void name_nnapi_devices(uint32_t first, uint32_t count) {
  snprintf(adapter.name, sizeof adapter.name, "NNAPI");
  for (uint32_t i = 0; i < count; i++) {
    size_t used = strlen(adapter.name);
    snprintf(adapter.name + used, sizeof adapter.name - used, "%s%s", i ? " or " : " on ", nnapi.names[first + i]);
  }
  accelerator.title = adapter.name;
}

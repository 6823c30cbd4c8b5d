/* Stands for Android's libc.so while linking. Each of these is in Android 7, and takes no libc struct.
 * A call of any other function fails to link, and not on a user's phone. */
#define HAS(name) \
  void name(void) {}

HAS(__libc_init) HAS(_exit) HAS(clock_gettime) HAS(poll) HAS(pthread_create)
HAS(close) HAS(dup) HAS(dup2) HAS(ioctl) HAS(lseek) HAS(open) HAS(pipe) HAS(read) HAS(write)
HAS(calloc) HAS(free) HAS(mmap) HAS(mprotect) HAS(munmap) HAS(posix_memalign)
HAS(memchr) HAS(memcmp) HAS(memcpy) HAS(memmove) HAS(memset)
HAS(strcmp) HAS(strdup) HAS(strlen) HAS(strncasecmp) HAS(strrchr) HAS(strstr)
HAS(snprintf) HAS(sscanf) HAS(vsnprintf)

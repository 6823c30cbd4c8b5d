/* Linux's own interface, the same under every 64-bit libc. Some go by other names, to stay clear of libc's types. */
#pragma once

#include <stdint.h>

typedef struct {
  int fd;
  short events, returned_events;
} PollRequest;
typedef struct {
  int64_t seconds, nanoseconds;
} Moment;
enum { COUNT_UNREAD_OUTPUT = 0x5411, NEVER_BLOCK = 0x5421, STEADY_CLOCK = 1 };

int poll(PollRequest *requests, unsigned long count, int milliseconds);
int ioctl(int fd, unsigned long request, ...);
int read_clock(int clock, Moment *now) __asm__("clock_gettime");
int start_thread(void **handle, const void *attributes, void *(*entry)(void *), void *argument)
    __asm__("pthread_create");

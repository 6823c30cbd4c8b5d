/* Enough of Android's libc, on top of glibc, to run TFLite's Android libraries and paritop's Android runner on x86-64.
 * Most functions are glibc's own: android.py forwards them. These are the ones that differ. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define BIONIC(name) __attribute__((symver(#name "@LIBC")))

void __libc_init(long *stack, void *unused, int (*main)(int, char **)) { _exit(main(stack[0], (char **)(stack + 1))); }

/* stdin, stdout and stderr are parts of this array. Whatever is printed goes to the log. */
BIONIC(__sF) char streams[3 * 152];
BIONIC(vfprintf) int print_list(void *stream, const char *format, va_list list) { return vdprintf(2, format, list); }
BIONIC(fputc) int print_byte(int byte, void *stream) { return dprintf(2, "%c", byte); }
BIONIC(fflush) int flush(void *stream) { return 0; }
BIONIC(fprintf) int print(void *stream, const char *format, ...) { return dprintf(2, "%s", format); }

BIONIC(__errno) int *error_number(void) { return &errno; }
BIONIC(__system_property_get) int property(const char *name, char *value) {
  return sprintf(value, "%s", __builtin_strcmp(name, "ro.build.version.sdk") ? "" : "34");
}
BIONIC(__strlen_chk) size_t length(const char *text) { return __builtin_strlen(text); }
BIONIC(android_set_abort_message) void last_words(const char *text) {}
BIONIC(sysconf) long setting(int name) {
  enum { PAGE_SIZE = 0x27, PAGE_SIZE_TOO, PROCESSORS = 0x60, PROCESSORS_ONLINE };
  return name == PAGE_SIZE || name == PAGE_SIZE_TOO ? 4096 : name == PROCESSORS || name == PROCESSORS_ONLINE ? 2 : -1;
}
int __android_log_vprint(void) { return 0; }

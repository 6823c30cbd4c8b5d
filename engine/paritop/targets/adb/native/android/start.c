/* What the NDK's start-up object does: it hands the initial stack and `main` to Android's libc. */
int main(int count, char **arguments);
_Noreturn void __libc_init(void *stack, void *unused, int (*entry)(int, char **), const void *constructors);

/* The runner has no constructors or destructors of its own. */
static const void *const NONE[8];

__attribute__((used, visibility("hidden"))) void enter(void *stack) { __libc_init(stack, 0, main, NONE); }

#if defined(__aarch64__)
__asm__(".text\n.globl _start\n_start:\n mov x29, #0\n mov x30, #0\n mov x0, sp\n b enter");
#elif defined(__x86_64__)
__asm__(".text\n.globl _start\n_start:\n xor %ebp, %ebp\n mov %rsp, %rdi\n and $-16, %rsp\n call enter");
#else
#error "no start-up code for this processor"
#endif

/* Stands for Android's libdl.so while linking. */
void dlerror(void) {}
void dlopen(void) {}
void dlsym(void) {}

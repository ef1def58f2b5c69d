/* A stand-in for libcuda.so.1, on the machine of nvml.c. Like the real one it counts the GPUs whose files it can open,
 * and then applies CUDA_VISIBLE_DEVICES. It writes its own use where NVML's stand-in reads it. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, NO_DEVICE = 100, INVALID_DEVICE = 101 };

static int visible[16], count, current;
static volatile int launches;
static unsigned result;

static char *path_of(int handle, const char *name) {
    static __thread char path[4096];
    sprintf(path, "%s/nvml/%d/%s", getenv("TREADLE_DEVICE_ROOT"), handle, name);
    return path;
}

static char *get(int handle, const char *name) {
    static char text[64];
    FILE *file = fopen(path_of(handle, name), "r");
    fscanf(file, "%63s", text);
    fclose(file);
    return text;
}

static void put(const char *name, int value) {
    char draft[4096];
    FILE *file = fopen(strcpy(draft, path_of(current, name[0] == 'p' ? ".p" : ".b")), "w");
    fprintf(file, "%d", value);
    fclose(file);
    rename(draft, path_of(current, name));
}

static void *report_use(void *unused) {
    for (;; usleep(50000)) put("busy", launches ? 100 : 0), launches = 0;
}

static void leave(void) { put("pid", 0); }

int cuInit(unsigned flags) {
    int handles[16], found = 0;
    char path[4096], *list = getenv("CUDA_VISIBLE_DEVICES");
    for (int handle = 1; handle <= atoi(get(0, "count")); handle++) {
        sprintf(path, "%s/dev/nvidia%s", getenv("TREADLE_DEVICE_ROOT"), get(handle, "minor"));
        if (open(path, O_RDWR | O_NOCTTY) >= 0 || errno == ENXIO) handles[found++] = handle;
    }
    if (!list) memcpy(visible, handles, sizeof handles), count = found;
    for (char *entry = list ? strtok(strdup(list), ",") : NULL; entry; entry = strtok(NULL, ","))
        for (int i = 0; i < found; i++)
            if (*entry == 'G' ? !strcmp(entry, get(handles[i], "uuid")) : atoi(entry) == i) visible[count++] = handles[i];
    return count ? OK : NO_DEVICE;
}

int cuDeviceGetCount(int *n) { *n = count; return OK; }
int cuDeviceGet(int *device, int ordinal) { *device = visible[ordinal]; return ordinal < count ? OK : INVALID_DEVICE; }
int cuDeviceGetUuid_v2(unsigned char *uuid, int device) {
    char *text = get(device, "uuid") + strlen("GPU");
    for (int i = 0; i < 16; i++, text += 2) sscanf(text += *text == '-', "%2hhx", uuid + i);
    return OK;
}
int cuDevicePrimaryCtxRetain(void **context, int device) {
    pthread_t thread;
    current = device;
    put("pid", getpid());
    atexit(leave);
    return pthread_create(&thread, NULL, report_use, NULL);
}
int cuCtxSetCurrent(void *context) { return OK; }
int cuModuleLoadData(void **module, const char *text) { return OK; }
int cuModuleGetFunction(void **kernel, void *module, const char *name) { return OK; }
int cuMemAlloc_v2(unsigned **address, size_t size) { *address = &result; return OK; }
int cuMemcpyDtoH_v2(void *to, void *from, size_t size) { memcpy(to, from, size); return OK; }
int cuLaunchKernel(void *kernel, int x, int y, int z, int bx, int by, int bz, int shared, void *stream, void **given) {
    unsigned long long rounds = *(unsigned *)given[1];
    **(unsigned **)given[0] = rounds * (rounds + 1) / 2;
    launches = 1;
    return usleep(5000);
}

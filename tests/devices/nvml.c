/* A stand-in for libnvidia-ml.so.1 that answers from the files under $TREADLE_DEVICE_ROOT/nvml.
 *
 * A handle is the number of a folder there. A missing file is a query that is not supported, and a file named `error`
 * holds the code that every query of its folder returns. */
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK = 0, UNINITIALIZED = 1, UNSUPPORTED = 3, TOO_SMALL = 7, TIMEOUT = 10, MISMATCH = 18, WRONG_VERSION = 25 };
typedef unsigned long long u64;
typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char bus_id[32]; } Pci;
typedef struct { unsigned pid; u64 memory; unsigned instance, compute_instance; } Process;
typedef struct { uintptr_t device; u64 type, data; unsigned instance, compute_instance; } Event;
typedef struct { unsigned id, scope; u64 time, latency; unsigned type, code; u64 value; } Field;
typedef struct { char cluster[16]; unsigned status, clique; unsigned char state; } Fabric;
typedef struct { unsigned version; Fabric fabric; unsigned health; } FabricV;

static int sessions, events_read;
static u64 registered[64];

static int scan(uintptr_t handle, const char *name, int number, const char *format, ...) {
    char path[4096];
    int code = OK;
    if (!sessions) return UNINITIALIZED;
    int length = sprintf(path, "%s/nvml/%lu/", getenv("TREADLE_DEVICE_ROOT"), handle);
    strcpy(path + length, "error");
    FILE *file = fopen(path, "r");
    if (file) {
        fscanf(file, "%d", &code);
        fclose(file);
        if (code) return code;
    }
    sprintf(path + length, number < 0 ? "%s" : "%s%d", name, number);
    if (!(file = fopen(path, "r"))) return UNSUPPORTED;
    va_list values;
    va_start(values, format);
    vfscanf(file, format, values);
    va_end(values);
    fclose(file);
    return OK;
}

#define NUMBER(function, name) int function(uintptr_t h, unsigned *n) { return scan(h, name, -1, "%u", n); }
#define PAIR(function, name) int function(uintptr_t h, int *a, int *b) { return scan(h, name, -1, "%d %d", a, b); }
#define TEXT(function, name) int function(uintptr_t h, char *text) { return scan(h, name, -1, "%60[^\n]", text); }
#define NTH(function, name) int function(uintptr_t h, int i, unsigned *n) { return scan(h, name, i, "%u", n); }

TEXT(nvmlDeviceGetUUID, "uuid")
TEXT(nvmlDeviceGetName, "name")
NUMBER(nvmlDeviceGetMinorNumber, "minor")
NUMBER(nvmlDeviceGetUtilizationRates, "busy")
NUMBER(nvmlDeviceGetPersistenceMode, "persistent")
NUMBER(nvmlDeviceGetRetiredPagesPendingStatus, "pages")
NUMBER(nvmlDeviceGetMaxMigDeviceCount, "places")
NUMBER(nvmlDeviceGetGpuInstanceId, "instance")
NUMBER(nvmlDeviceGetComputeInstanceId, "compute_instance")
PAIR(nvmlDeviceGetMigMode, "mig")
PAIR(nvmlDeviceGetCudaComputeCapability, "capability")
NTH(nvmlDeviceGetNvLinkState, "link")
NTH(nvmlDeviceGetNvLinkRemoteDeviceType, "link_type")
NTH(nvmlDeviceGetTopologyCommonAncestor, "ancestor")
NTH(nvmlDeviceGetMigDeviceHandleByIndex, "slice")

int nvmlSystemGetDriverVersion(char *text) { return scan(0, "driver", -1, "%60s", text); }
int nvmlSystemGetCudaDriverVersion(int *version) { return scan(0, "cuda", -1, "%d", version); }
int nvmlDeviceGetCount_v2(unsigned *count) { return scan(0, "count", -1, "%u", count); }
int nvmlDeviceGetHandleByIndex_v2(unsigned i, unsigned *handle) { return scan(i + 1, "handle", -1, "%u", handle); }
int nvmlDeviceGetPciInfo_v3(uintptr_t h, Pci *pci) { return scan(h, "bus", -1, "%u", &pci->bus); }
int nvmlDeviceGetNvLinkRemotePciInfo_v2(uintptr_t h, int i, Pci *pci) { return scan(h, "link_bus", i, "%u", &pci->bus); }
int nvmlDeviceGetMemoryInfo(uintptr_t h, u64 *memory) { return scan(h, "memory", -1, "%llu", memory); }
int nvmlDeviceGetMemoryInfo_v2(uintptr_t h, u64 *memory) { return scan(h, "used", -1, "%llu", memory + 4); }
int nvmlDeviceGetRemappedRows(uintptr_t h, int *a, int *b, int *pending, int *failed) {
    return scan(h, "rows", -1, "%d %d", pending, failed);
}

int nvmlDeviceGetTotalEnergyConsumption(uintptr_t h, u64 *energy) { return scan(h, "energy", -1, "%llu", energy); }
int nvmlDeviceGetFieldValues(uintptr_t h, int count, Field *fields) {
    for (Field *f = fields; f < fields + count; f++) f->code = scan(h, "field", f->id, "%u", &f->value);
    return OK;
}
int nvmlDeviceGetGpuFabricInfo(uintptr_t h, Fabric *f) { return scan(h, "old_fabric", -1, "%hhu %u", &f->state, &f->status); }
int nvmlDeviceGetGpuFabricInfoV(uintptr_t h, FabricV *v) {
    if (v->version != (2 << 24 | sizeof *v)) return WRONG_VERSION;
    return scan(h, "fabric", -1, "%hhu %u", &v->fabric.state, &v->fabric.status);
}

static int running(uintptr_t h, const char *name, unsigned *count, Process *processes) {
    unsigned pid = 0;
    u64 memory = -1;
    scan(h, name, -1, "%u %llu", &pid, &memory);
    *count = pid != 0;
    if (pid && !processes) return TOO_SMALL;
    if (pid) *processes = (Process){pid, memory};
    return OK;
}
int nvmlDeviceGetComputeRunningProcesses_v3(uintptr_t h, unsigned *n, Process *p) { return running(h, "pid", n, p); }
int nvmlDeviceGetMPSComputeRunningProcesses_v3(uintptr_t h, unsigned *n, Process *p) { return running(h, "client", n, p); }

int nvmlEventSetCreate(uintptr_t *set) { /* What happened before is never told. */
    char told[256];
    for (events_read = 0; !scan(0, "event", events_read, "%255[^\n]", told);) events_read++;
    *set = 1;
    return OK;
}
int nvmlEventSetFree(uintptr_t set) { memset(registered, 0, sizeof registered); return OK; }
int nvmlDeviceGetSupportedEventTypes(uintptr_t h, u64 *types) { *types = 0xff; return OK; }
int nvmlDeviceRegisterEvents(uintptr_t h, u64 types) { registered[h] = types; return OK; }
int nvmlEventSetWait_v2(uintptr_t set, Event *e) {
    while (!scan(0, "event", events_read, "%lu %llu %llu %u", &e->device, &e->type, &e->data, &e->instance)) {
        events_read++;
        if (registered[e->device] & e->type) return OK;
    }
    return TIMEOUT;
}

int nvmlShutdown(void) { return sessions ? (sessions--, OK) : UNINITIALIZED; }
int nvmlInitWithFlags(unsigned flags) {
    char driver[64] = "";
    sessions++;
    nvmlSystemGetDriverVersion(driver);
    return strcmp(driver, VERSION) ? (sessions--, MISMATCH) : OK;
}

/* The part of NVML that gpuqueue calls, answered from the folder $FAKE_NVML_GPUS. __init__.py lists the faults. */
#define _GNU_SOURCE
#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { OK = 0, INVALID = 2, UNSUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, TOO_SMALL = 7, NO_DRIVER = 9, LOST = 15 };
enum { MOST_GPUS = 64, MOST_SLICES = 7, MOST_HOLDERS = 512, FOREIGN_PIDS = 5000000, MIB = 1 << 20 };
typedef unsigned long long u64;

typedef struct { char uuid[64], name[96]; u64 total_mib, reserved_mib; int index, parent; } Gpu;
typedef struct { unsigned pid, util; u64 mib; } Holder;
typedef struct { u64 total, free, used; } Memory;
typedef struct { unsigned version; u64 total, reserved, free, used; } MemoryV2;
typedef struct { unsigned pid; u64 used; unsigned gpu_instance, compute_instance; } Process;
typedef struct { unsigned pid; u64 time; unsigned sm, memory, encoder, decoder; } Sample;

static Gpu gpus[MOST_GPUS];
static unsigned cards, count;  /* MIG slices follow the cards */
static int folder = -1;

static FILE *open_in(int dir, const char *name) {
    int fd = openat(dir, name, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? NULL : fdopen(fd, "r");
}

static int fault(const char *name, int index) {
    char word[64], numbered[64];
    int found = 0;
    FILE *file = open_in(folder, "faults");
    if (!file) return 0;
    snprintf(numbered, sizeof numbered, "%s:%d", name, index);
    while (fscanf(file, "%63s", word) == 1) found |= !strcmp(word, name) || !strcmp(word, numbered);
    fclose(file);
    return found;
}

#define REACH(gpu) do { \
    while (fault("hang", (gpu)->index)) usleep(20000); \
    if (fault("lost", (gpu)->index)) return LOST; \
} while (0)

/* The last places are filled first, since a real card's slices leave gaps too. */
static Gpu *slice_at(const Gpu *card, unsigned place) {
    unsigned own = 0, found[MOST_GPUS];
    for (unsigned i = cards; i < count; i++)
        if (gpus[i].parent == card->index) found[own++] = i;
    return place < MOST_SLICES && place + own >= MOST_SLICES ? gpus + found[place + own - MOST_SLICES] : NULL;
}
static int is_mig_card(const Gpu *gpu) {
    return gpu->parent < 0 && (slice_at(gpu, MOST_SLICES - 1) || fault("mig", gpu->index));
}
static int in_mig_mode(const Gpu *gpu) { return gpu->parent >= 0 || is_mig_card(gpu); }

static unsigned holders_of(const Gpu *gpu, Holder *holders) {
    unsigned n = 0;
    DIR *held = fdopendir(openat(folder, "held", O_RDONLY | O_CLOEXEC));
    if (!held) return 0;
    for (struct dirent *entry; (entry = readdir(held));) {
        FILE *file = isdigit(entry->d_name[0]) ? open_in(dirfd(held), entry->d_name) : NULL;
        if (!file) continue;
        int index, alive = flock(fileno(file), LOCK_SH | LOCK_NB) != 0;
        Holder holder = {.pid = atoi(entry->d_name)};
        while (alive && n < MOST_HOLDERS && fscanf(file, "%d %llu %u", &index, &holder.mib, &holder.util) == 3)
            if (index == gpu->index || gpus[index].parent == gpu->index) holders[n++] = holder;
        fclose(file);
    }
    closedir(held);
    return n;
}

static Holder load_of(const Gpu *gpu) {
    Holder holders[MOST_HOLDERS], sum = {0};
    for (unsigned n = holders_of(gpu, holders); n--;) sum.mib += holders[n].mib, sum.util += holders[n].util;
    if (sum.util > 100) sum.util = 100;
    return sum;
}

static int give_text(char *out, unsigned size, const char *text) {
    return (unsigned)snprintf(out, size, "%s", text) < size ? OK : TOO_SMALL;
}

int nvmlInitWithFlags(unsigned flags) {
    const char *path = getenv("FAKE_NVML_GPUS");
    if (folder < 0 && path) folder = open(path, O_RDONLY | O_CLOEXEC);
    FILE *file = fault("no-driver", 0) ? NULL : open_in(folder, "gpus");
    if (!file) return NO_DRIVER;
    FILE *traits = open_in(folder, "traits");
    Gpu gpu = {0};
    while (gpu.index < MOST_GPUS && fscanf(file, "%63s %llu %95[^\n]", gpu.uuid, &gpu.total_mib, gpu.name) == 3
           && fscanf(traits, "%llu %d", &gpu.reserved_mib, &gpu.parent) == 2) {
        gpus[gpu.index] = gpu, count = ++gpu.index;
        if (gpu.parent < 0) cards = count;
    }
    fclose(traits);
    fclose(file);
    return OK;
}
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int code) { return "fake error"; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { return give_text(out, size, "570.86.15"); }
int nvmlSystemGetCudaDriverVersion(int *out) { return *out = 12080, OK; }
int nvmlDeviceGetCount_v2(unsigned *out) { return *out = cards, OK; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu **out) {
    if (index >= cards) return INVALID;
    REACH(gpus + index);
    return *out = gpus + index, OK;
}
int nvmlDeviceGetHandleByUUID(const char *uuid, Gpu **out) {
    for (Gpu *gpu = gpus; gpu < gpus + count; gpu++) {
        if (strcmp(gpu->uuid, uuid)) continue;
        REACH(gpu);
        return *out = gpu, OK;
    }
    return NOT_FOUND;
}
int nvmlDeviceGetMigDeviceHandleByIndex(Gpu *gpu, unsigned place, Gpu **out) {
    REACH(gpu);
    return (*out = slice_at(gpu, place)) ? OK : NOT_FOUND;
}
int nvmlDeviceGetName(Gpu *gpu, char *out, unsigned size) { REACH(gpu); return give_text(out, size, gpu->name); }
int nvmlDeviceGetUUID(Gpu *gpu, char *out, unsigned size) { REACH(gpu); return give_text(out, size, gpu->uuid); }

int nvmlDeviceGetMemoryInfo(Gpu *gpu, Memory *out) {
    REACH(gpu);
    if (fault("no-memory", gpu->index)) return UNSUPPORTED;
    if (fault("no-permission", gpu->index) && is_mig_card(gpu)) return NO_PERMISSION;
    u64 total = gpu->total_mib * MIB, used = (load_of(gpu).mib + gpu->reserved_mib) * MIB;
    return *out = (Memory){total, used < total ? total - used : 0, used}, OK;
}
int nvmlDeviceGetMemoryInfo_v2(Gpu *gpu, MemoryV2 *out) {
    Memory memory;
    int status = fault("old-driver", gpu->index) ? INVALID : nvmlDeviceGetMemoryInfo(gpu, &memory);
    u64 reserved = gpu->reserved_mib * MIB;
    if (status == OK) *out = (MemoryV2){out->version, memory.total, reserved, memory.free, memory.used - reserved};
    return status;
}

enum List { COMPUTE, GRAPHICS, MPS };

static int is_listed(const Gpu *gpu, unsigned pid, enum List list) {
    char marker[64];
    snprintf(marker, sizeof marker, "held/desktop-%u", pid);
    if (fault("no-processes", gpu->index)) return 0;
    if (list == GRAPHICS && !faccessat(folder, marker, F_OK, 0)) return 1;
    return list == (fault("graphics", gpu->index) ? GRAPHICS : fault("mps", gpu->index) ? MPS : COMPUTE);
}

static int list_processes(Gpu *gpu, unsigned *size, Process *out, enum List list) {
    Holder holders[MOST_HOLDERS];
    REACH(gpu);
    if (fault("no-lists", gpu->index)) return UNSUPPORTED;
    unsigned room = *size, shift = fault("host-pids", gpu->index) ? FOREIGN_PIDS : 0;
    *size = 0;
    for (unsigned i = 0, all = holders_of(gpu, holders); i < all; i++)
        if (is_listed(gpu, holders[i].pid, list)) holders[(*size)++] = holders[i];
    if (*size > room) return TOO_SMALL;
    for (unsigned i = 0; i < *size; i++) {
        u64 used = fault("no-usage", gpu->index) ? UINT64_MAX : holders[i].mib * MIB;
        out[i] = (Process){holders[i].pid + shift, used, UINT32_MAX, UINT32_MAX};
    }
    return OK;
}
#define LIST(name, list) int name(Gpu *gpu, unsigned *size, Process *out) { return list_processes(gpu, size, out, list); }
LIST(nvmlDeviceGetComputeRunningProcesses_v3, COMPUTE)
LIST(nvmlDeviceGetGraphicsRunningProcesses_v3, GRAPHICS)
LIST(nvmlDeviceGetMPSComputeRunningProcesses_v3, MPS)

int nvmlDeviceGetProcessUtilization(Gpu *gpu, Sample *out, unsigned *size, u64 since) {
    Holder holders[MOST_HOLDERS];
    REACH(gpu);
    if (!fault("process-util", gpu->index) || in_mig_mode(gpu)) return UNSUPPORTED;
    unsigned room = *size;
    if (!(*size = holders_of(gpu, holders))) return NOT_FOUND;
    if (*size > room) return TOO_SMALL;
    for (unsigned i = 0; i < *size; i++) out[i] = (Sample){holders[i].pid, since + 1, holders[i].util};
    return OK;
}
int nvmlDeviceGetUtilizationRates(Gpu *gpu, unsigned out[2]) {
    REACH(gpu);
    if (in_mig_mode(gpu)) return UNSUPPORTED;
    return out[0] = out[1] = load_of(gpu).util, OK;
}
int nvmlDeviceGetMigMode(Gpu *gpu, unsigned *current, unsigned *pending) {
    REACH(gpu);
    return is_mig_card(gpu) ? *current = *pending = 1, OK : UNSUPPORTED;
}

/* As with simulated GPUs, 0 and 1 are a close pair, then 2 and 3, and so on. */
int nvmlDeviceGetTopologyCommonAncestor(Gpu *one, Gpu *other, unsigned *out) {
    REACH(one);
    REACH(other);
    return *out = one->index / 2 == other->index / 2 ? 10 : 50, OK;
}
int nvmlDeviceGetP2PStatus(Gpu *one, Gpu *other, unsigned capability, unsigned *out) {
    return *out = capability == 2 && fault("nvlink", one->index) && fault("nvlink", other->index) ? 0 : 5, OK;
}

#define FIGURE(name, value) int name(Gpu *gpu, unsigned *out) { REACH(gpu); return *out = (value), OK; }
#define SENSOR(name, value) int name(Gpu *gpu, unsigned kind, unsigned *out) { REACH(gpu); return *out = (value), OK; }
FIGURE(nvmlDeviceGetComputeMode, fault("exclusive", gpu->index) ? 3 : fault("prohibited", gpu->index) ? 2 : 0)
FIGURE(nvmlDeviceGetMaxMigDeviceCount, is_mig_card(gpu) ? MOST_SLICES : 0)
FIGURE(nvmlDeviceGetGpuInstanceId, fault("one-instance", gpu->parent) ? 1 : gpu->index)
FIGURE(nvmlDeviceGetPowerUsage, 70000)
FIGURE(nvmlDeviceGetEnforcedPowerLimit, 350000)
SENSOR(nvmlDeviceGetTemperature, 41)
SENSOR(nvmlDeviceGetTemperatureThreshold, 98)
SENSOR(nvmlDeviceGetClockInfo, 1400)
SENSOR(nvmlDeviceGetMaxClockInfo, 2100)
int nvmlDeviceGetFanSpeed(Gpu *gpu, unsigned *out) { return UNSUPPORTED; }

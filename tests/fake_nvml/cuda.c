/* The part of the CUDA driver that tests/gpu/hold.py calls, on the GPUs of the fake NVML. */
#include "nvml.c"

enum { OUT_OF_MEMORY = 2, NO_DEVICE = 100, CONTEXT_MIB = 300 };

static Gpu *visible[MOST_GPUS];
static unsigned visible_count, util;
static u64 held_mib;
static int held = -1;

static void publish(void) { lseek(held, 0, SEEK_SET), dprintf(held, "%4d %10llu %4u\n", visible[0]->index, held_mib, util); }

static Gpu *named(const char *word) {
    for (Gpu *gpu = gpus; gpu < gpus + count; gpu++)
        if (isdigit(*word) ? atoi(word) == gpu->index && gpu->parent < 0 : !strncmp(gpu->uuid, word, strlen(word)))
            return is_mig_card(gpu) ? NULL : gpu;
    return NULL;
}

int cuInit(unsigned flags) {
    char *words = strdup(getenv("CUDA_VISIBLE_DEVICES"));
    nvmlInitWithFlags(0);
    for (char *word = strtok(words, ","); word && named(word); word = strtok(NULL, ","))
        if ((visible[visible_count++] = named(word))->parent >= 0) break;
    return visible_count ? OK : NO_DEVICE;
}
int cuGetErrorName(int status, const char **out) {
    return *out = status == OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR_NO_DEVICE", OK;
}
int cuDeviceGetCount(int *out) { return *out = visible_count, OK; }
int cuDeviceGetUuid_v2(unsigned char *out, int ordinal) {
    const char *text = visible[ordinal]->uuid + strlen("GPU-");
    for (int i = 0; i < 16; i++, text += 2) sscanf(text += *text == '-', "%2hhx", out + i);
    return OK;
}
int cuCtxCreate_v2(void **out, unsigned flags, int device) {
    char name[64];
    snprintf(name, sizeof name, "held/%d", getpid());
    flock(held = openat(folder, name, O_WRONLY | O_CREAT | O_TRUNC, 0644), LOCK_EX);
    return held_mib = CONTEXT_MIB, publish(), OK;
}
/* A block's address is its size. */
int cuMemAlloc_v2(u64 *out, size_t bytes) {
    Gpu *gpu = visible[0];
    if (load_of(gpu).mib + gpu->reserved_mib + bytes / MIB > gpu->total_mib) return OUT_OF_MEMORY;
    return held_mib += *out = bytes / MIB, publish(), OK;
}
int cuMemFree_v2(u64 block) { return held_mib -= block, publish(), OK; }
int cuMemsetD8_v2(u64 block, unsigned char value, size_t bytes) { return util = 100, publish(), OK; }
int cuCtxSynchronize(void) { return usleep(10000), OK; }

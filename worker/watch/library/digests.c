/* Works out a digest of what a job writes to a file, by which the same bytes are known again. */
#include "watch.h"

#include <sys/uio.h>

enum { BLOCKS = 256, BLOCK_BYTES = 4096 };

static uint64_t mixed(uint64_t digest, uint64_t word) {
    digest = (digest ^ word) * 0x9e3779b97f4a7c15u;
    return digest ^ digest >> 29;
}

/* Take in the next bytes. The result does not depend on the pieces in which they come. */
static void take(int fd, const unsigned char *bytes, ssize_t count) {
    struct digest *digest = count > 0 ? digest_to_fill(fd) : NULL;
    if (!digest) return;
    struct digest next = *digest;
    for (ssize_t i = 0; next.is_wanted && i < count;) {
        unsigned place = (next.bytes + i) % 8, length = place == 0 && count - i >= 8 ? 8 : 1;
        if (length == 8) memcpy(&next.pending, bytes + i, 8);
        else ((unsigned char *)&next.pending)[place] = bytes[i];
        i += length;
        if (place + length < 8) continue;
        next.sum = mixed(next.sum + 1, next.pending);
        next.pending = 0;
    }
    next.bytes += count;
    *digest = next;
}

/* Return the digest of a small file, or of blocks from all over a large one. It is 0 if the file cannot be read. */
static OWN_FRAME uint64_t read_back(int written, int64_t size) {
    char number[DECIMAL_BYTES];
    JOINED(link, "/proc/self/fd/", decimal(number, written));
    int fd = sys_open(AT_FDCWD, link, O_RDONLY | O_NONBLOCK, 0);
    if (fd < 0) return 0;
    uint64_t block[BLOCK_BYTES / 8], sum = mixed(0, size + 1);
    int64_t step = size > BLOCKS * BLOCK_BYTES ? (size - BLOCK_BYTES) / (BLOCKS - 1) : BLOCK_BYTES;
    for (int i = 0; i < BLOCKS && i * step < size; i++) {
        int64_t offset = i == BLOCKS - 1 && step > BLOCK_BYTES ? size - BLOCK_BYTES : i * step;
        long count = syscall(SYS_pread64, fd, block, sizeof block, offset);
        if (count <= 0) break;
        memset((char *)block + count, 0, -count & 7);
        for (long word = 0; word < (count + 7) / 8; word++) sum = mixed(sum, block[word]);
    }
    sys_close(fd);
    return sum;
}

/* An odd digest is of the bytes that this process has written. If they took another way, as in a copy or a memory map,
 * the file is read back. That digest is even, and may hold what another job was writing at the same time. */
uint64_t finished_digest(struct digest digest, int fd, int64_t size) {
    if (digest.bytes >= (uint64_t)size) return mixed(mixed(digest.sum, digest.pending), digest.bytes) | 1;
    return read_back(fd, size) & ~1ull;
}

EXPORT ssize_t write(int fd, const void *bytes, size_t count) {
    ssize_t written = REAL(write)(fd, bytes, count);
    take(fd, bytes, written);
    return written;
}

EXPORT ssize_t writev(int fd, const struct iovec *parts, int count) {
    ssize_t written = REAL(writev)(fd, parts, count);
    for (ssize_t left = written; left > 0; left -= parts++->iov_len)
        take(fd, parts->iov_base, (size_t)left < parts->iov_len ? left : (ssize_t)parts->iov_len);
    return written;
}

EXPORT size_t fwrite(const void *bytes, size_t size, size_t count, FILE *file) {
    size_t written = REAL(fwrite)(bytes, size, count, file);
    int saved = errno;
    take(fileno(file), bytes, written * size);
    errno = saved;
    return written;
}

/* Works on text without allocating, and without printf, which is not safe in a signal handler. */
#include "watch.h"

/* Join the texts, which end with NULL, and return their whole length. The first may be `out` itself. */
size_t join(char *out, size_t room, ...) {
    va_list parts;
    va_start(parts, room);
    size_t used = 0;
    for (const char *part; (part = va_arg(parts, const char *));) {
        size_t length = strlen(part);
        if (used + length < room) memmove(out + used, part, length + 1);
        used += length;
    }
    va_end(parts);
    return used;
}

/* Write the first `length` bytes of a text and then a NUL, and return where that is. */
char *put(char *out, const char *text, size_t length) {
    memcpy(out, text, length);
    out[length] = '\0';
    return out + length;
}

/* Write a number at the end of `out`, and return where it starts. */
char *decimal(char out[static DECIMAL_BYTES], uint64_t number) {
    char *digit = out + DECIMAL_BYTES - 1;
    *digit = '\0';
    do *--digit = '0' + number % 10;
    while (number /= 10);
    return digit;
}

bool has_prefix(const char *text, const char *prefix) { return strncmp(text, prefix, strlen(prefix)) == 0; }

bool has_suffix(const char *text, const char *suffix) {
    size_t length = strlen(text), wanted = strlen(suffix);
    return length >= wanted && strcmp(text + length - wanted, suffix) == 0;
}

/* FNV-1a */
uint64_t hash_of(const char *text, unsigned seed) {
    uint64_t hash = 14695981039346656037u ^ seed;
    for (; *text; text++) hash = (hash ^ (unsigned char)*text) * 1099511628211u;
    return hash;
}

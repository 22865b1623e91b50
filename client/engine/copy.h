/* Copies into and out of a link's memory. */
#ifndef CLIENT_ENGINE_COPY_H
#define CLIENT_ENGINE_COPY_H

#include <stdatomic.h>
#include <stdint.h>
#include <string.h>

#include "common/util.h"

enum {
	COPY_BULK_MIN = 2048
};

void copy_bulk(char *to, const char *from, size_t length);

static inline void prefetch_to_write(const void *address)
{
#ifdef __x86_64__
	/* The compiler uses it only for processors that have it; the others ignore it. */
	__asm__("prefetchw %0" : : "m"(*(const char *)address));
#else
	__builtin_prefetch(address, 1);
#endif
}

/* A call to memcpy() costs more than copying a word or two. */
static inline void copy_short(char *to, const char *from, size_t length)
{
	const size_t word = sizeof(uint64_t);

	if (length >= word && length <= 2 * word) {
		memcpy(to, from, word);
		memcpy(to + length - word, from + length - word, word);
	} else if (length) {
		memcpy(to, from, length);
	}
}

static inline void copy_payload(char *to, const char *from, size_t length)
{
	if (length >= COPY_BULK_MIN)
		copy_bulk(to, from, length);
	else
		memcpy(to, from, length);
}

/* The end of a payload that is stored last, and at once. */
static inline size_t copy_tail_length(size_t length)
{
	if (length >= sizeof(uint64_t))
		return sizeof(uint64_t);
	return length >= sizeof(uint32_t) ? sizeof(uint32_t) : MIN(length, 1U);
}

/* Copies so that a program which watches the last byte, or word, then finds all the others. */
static inline void copy_in_order(char *to, const char *from, size_t length)
{
	size_t tail = copy_tail_length(length);
	size_t body = length - tail;

	if (body) {
		copy_payload(to, from, body);
		atomic_thread_fence(memory_order_release);
	}
	/* With constant sizes, each of these is one store. */
	if (tail == sizeof(uint64_t))
		memcpy(to + body, from + body, sizeof(uint64_t));
	else if (tail == sizeof(uint32_t))
		memcpy(to + body, from + body, sizeof(uint32_t));
	else if (tail)
		to[body] = from[body];
}

#endif

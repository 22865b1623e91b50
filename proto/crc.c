#include "proto/crc.h"

#include <libdeflate.h>
#include <string.h>

uint32_t crc_portable(const struct crc_message *message, char *copy)
{
	const char *body = copy ? memcpy(copy, message->body, message->body_size) : message->body;

	return libdeflate_crc32(libdeflate_crc32(UINT32_MAX, message->head, message->head_size),
				body, message->body_size);
}

#ifdef __x86_64__

#include <immintrin.h>

/*
 * No library copies as it goes, and the multiplications hide the whole cost of a copy. A block is
 * eight lanes of 128 bits. A lane is carried forward over n bits, to be added to the lane there, by
 * multiplying its halves by x^(n + 32) and x^(n - 32) modulo the generator. Constants are
 * bit-reversed, in 33 bits.
 */
#define CARRYLESS __attribute__((target("avx,pclmul")))
#define OVER_BLOCK _mm_set_epi64x(0x14a7fe880, 0x1e88ef372)
#define OVER_HALF_BLOCK _mm_set_epi64x(0x1c6e41596, 0x154442bd4)
#define OVER_LANE _mm_set_epi64x(0x0ccaa009e, 0x1751997d0)
#define X_TO_THE_64 _mm_set_epi64x(0, 0x163cd6124)
/* x^64 divided by the generator, and the generator. */
#define BARRETT _mm_set_epi64x(0x1f7011641, 0x1db710641)

enum {
	LANES = CRC_BLOCK / sizeof(__m128i),
	PREFETCH_DISTANCE = 1024,
	/* Which halves of its operands a multiplication takes. */
	LOW_BY_LOW = 0x00,
	LOW_BY_HIGH = 0x10,
	HIGH_BY_HIGH = 0x11,
};

CARRYLESS static inline __m128i carry(__m128i lane, __m128i over, __m128i onto)
{
	return onto ^ _mm_clmulepi64_si128(lane, over, LOW_BY_LOW) ^
	       _mm_clmulepi64_si128(lane, over, HIGH_BY_HIGH);
}

CARRYLESS static inline void take_block(__m128i *lanes, const char *block, char *copy)
{
#pragma GCC unroll 8
	for (size_t i = 0; i < LANES; i++) {
		__m128i next = _mm_loadu_si128((const __m128i *)block + i);

		/* Keeps the compiler from loading it a second time. */
		__asm__("" : "+x"(next));
		if (copy)
			_mm_storeu_si128((__m128i *)copy + i, next);
		lanes[i] = carry(lanes[i], OVER_BLOCK, next);
	}
}

/* From 128 bits to 96, to 64, and to the remainder. */
CARRYLESS static inline uint32_t reduce(__m128i sum)
{
	const __m128i low_word = _mm_set_epi32(0, 0, 0, -1);
	__m128i quotient;

	sum = _mm_srli_si128(sum, 8) ^ _mm_clmulepi64_si128(sum, OVER_LANE, LOW_BY_HIGH);
	sum = _mm_srli_si128(sum, 4) ^
	      _mm_clmulepi64_si128(sum & low_word, X_TO_THE_64, LOW_BY_LOW);
	quotient = _mm_clmulepi64_si128(sum & low_word, BARRETT, LOW_BY_HIGH) & low_word;
	return _mm_extract_epi32(sum ^ _mm_clmulepi64_si128(quotient, BARRETT, LOW_BY_LOW), 1);
}

CARRYLESS static uint32_t crc_carryless(const struct crc_message *message, char *copy)
{
	const char *body = message->body;
	size_t size = message->body_size;
	__m128i lanes[LANES];

#pragma GCC unroll 8
	for (size_t i = 0; i < LANES; i++)
		lanes[i] = _mm_loadu_si128((const __m128i *)message->head + i);
	for (size_t at = CRC_BLOCK; at < message->head_size; at += CRC_BLOCK)
		take_block(lanes, message->head + at, NULL);
	for (size_t at = 0; !copy && at < size; at += CRC_BLOCK)
		take_block(lanes, body + at, NULL);
	for (size_t at = 0; copy && at < size; at += CRC_BLOCK) {
		/* Also past the end, where the next packet's payload is likely to be. */
		uintptr_t ahead = (uintptr_t)body + at + PREFETCH_DISTANCE;

		__builtin_prefetch((const char *)ahead);
		__builtin_prefetch((const char *)(ahead + CRC_BLOCK / 2));
		take_block(lanes, body + at, copy + at);
	}
#pragma GCC unroll 4
	for (size_t i = 0; i < LANES / 2; i++)
		lanes[i] = carry(lanes[i], OVER_HALF_BLOCK, lanes[i + LANES / 2]);
#pragma GCC unroll 4
	for (size_t i = 1; i < LANES / 2; i++)
		lanes[0] = carry(lanes[0], OVER_LANE, lanes[i]);
	return ~reduce(lanes[0]);
}

#endif

uint32_t crc_of(const struct crc_message *message, char *copy)
{
#ifdef __x86_64__
	if (__builtin_cpu_supports("avx") && __builtin_cpu_supports("pclmul"))
		return crc_carryless(message, copy);
#endif
	return crc_portable(message, copy);
}

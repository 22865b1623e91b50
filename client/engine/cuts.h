/*
 * Where long reads were cut into several requests. A responder replays a read only within the
 * bounds of the original, so a cut stands until all before it has been answered.
 */
#ifndef CLIENT_ENGINE_CUTS_H
#define CLIENT_ENGINE_CUTS_H

#include <stdint.h>
#include <string.h>

enum {
	CUTS_MAX = 8
};

struct cuts {
	uint32_t count;
	/* In order; each is the first PSN of a request. */
	uint32_t psns[CUTS_MAX];
};

/* The PSNs from psn to the next cut, or `left` if that is less. */
static inline uint32_t cuts_span(const struct cuts *cuts, uint32_t psn, uint32_t left)
{
	for (uint32_t i = 0; i < cuts->count; i++)
		if (cuts->psns[i] - psn - 1 < left)
			return cuts->psns[i] - psn;
	return left;
}

static inline void cuts_forget_until(struct cuts *cuts, uint32_t psn)
{
	while (cuts->count && (int32_t)(psn - cuts->psns[0]) >= 0)
		memmove(cuts->psns, cuts->psns + 1, --cuts->count * sizeof(*cuts->psns));
}

#endif

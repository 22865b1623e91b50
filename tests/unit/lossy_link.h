/* Joins two hosts through a link that drops, duplicates and reorders. */
#ifndef TESTS_UNIT_LOSSY_LINK_H
#define TESTS_UNIT_LOSSY_LINK_H

#include "tests/unit/engine_fixture.h"

enum {
	FLIGHT_PAYLOAD_MAX = 4096,
	FLIGHTS_HELD_MAX = 8,
};

/* Chances, in percent. */
struct weather {
	uint32_t drop;
	uint32_t duplicate;
	uint32_t delay;
};

struct flight {
	struct packet packet;
	char payload[FLIGHT_PAYLOAD_MAX];
};

struct lossy_link {
	struct weather weather;
	uint64_t seed;
	/* If not 0, the hosts know that the link loses packets. */
	uint32_t window_bytes;
	struct direction {
		struct host *from;
		struct host *to;
		struct flight held[FLIGHTS_HELD_MAX];
		uint32_t held_count;
	} directions[2];
};

/* Connects the hosts, with PSNs that soon wrap. The weather and the seed are the caller's to set.
 */
void lossy_join(struct lossy_link *link, struct host *a, struct host *b, uint32_t segment);
/* Carries packets each way, runs both hosts, and lets some time pass. */
void lossy_step(struct lossy_link *link);
/* Checks that the PSNs wrapped and the guards are intact, and destroys the hosts. */
void lossy_finish(struct lossy_link *link);

static inline bool chance(struct lossy_link *link, uint32_t percent)
{
	return random_below(&link->seed, 100) < percent;
}

#endif

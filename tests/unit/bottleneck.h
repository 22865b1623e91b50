/* Pairs of hosts on a wire, whose packets share one queue in each direction. */
#ifndef TESTS_UNIT_BOTTLENECK_H
#define TESTS_UNIT_BOTTLENECK_H

#include "tests/unit/engine_fixture.h"

enum {
	PAIRS_MAX = 8,
	TRANSITS_MAX = 4096,
	/* At the hosts' MTU this is a window of 256 packets. */
	WIRE_WINDOW_BYTES = 256 << 10,
	WIRE_WINDOW = 256,
};

#define WIRE_STEP (10 * NSEC_PER_USEC)
#define WIRE_DELAY (30 * NSEC_PER_USEC)

struct transit {
	struct host *to;
	uint64_t arrival;
	struct packet packet;
	char payload[HOST_MTU];
};

struct lane {
	/* When the last packet in the queue will have left it. */
	uint64_t busy_until;
	uint32_t head;
	uint32_t tail;
	struct transit transits[TRANSITS_MAX];
};

struct bottleneck {
	/* The time that a packet takes to leave a queue. */
	uint64_t packet_time;
	/* The packets in a queue at which another is dropped, or marked; 0 for never. */
	uint32_t drop_at;
	uint32_t mark_at;
	uint32_t loss_percent;
	/* Packets are numbered from 1 as they are sent, both ways together. These two are lost. */
	uint32_t doomed[2];
	/* Everything is lost. */
	bool cut;
	/* The servers' processes do not run. */
	bool stalled;

	uint64_t seed;
	uint32_t sent;
	uint32_t overflows;
	uint32_t pair_count;
	struct host *clients[PAIRS_MAX];
	struct host *servers[PAIRS_MAX];
	struct lane lanes[2];
};

/* Connected pairs on a wire that is fast and loses nothing, for the caller to spoil. */
struct bottleneck *bottleneck_create(uint32_t pair_count);
void bottleneck_destroy(struct bottleneck *wire);
/* Carries packets each way, runs the hosts, and lets WIRE_STEP pass. */
void bottleneck_step(struct bottleneck *wire);
void bottleneck_run_for(struct bottleneck *wire, uint64_t time);

#endif

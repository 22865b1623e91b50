/*
 * An SRD peer's round-trip time and congestion window. The window is judged once a round trip. It
 * shrinks for a congestion mark, a standing queue, loss together with a queue, or heavy loss; a
 * loss with none of these is taken for noise, and costs only its own repair.
 */
#ifndef CLIENT_ENGINE_SRD_WINDOW_H
#define CLIENT_ENGINE_SRD_WINDOW_H

#include <stdbool.h>
#include <stdint.h>

#include "common/util.h"

enum {
	/* Even an empty packet takes about this much of a socket's buffer. */
	SRD_COST_MIN = 1024
};

struct srd_window {
	/* In bytes of cost: the window, its bound, where doubling ends, and a full packet. */
	uint32_t size;
	uint32_t most;
	uint32_t threshold;
	uint32_t unit;

	/* In nanoseconds; 0 until there is a sample. */
	uint64_t rtt;
	uint64_t rtt_deviation;
	uint64_t latest_rtt;
	uint64_t least_rtt;

	/* Packets lately, with the older ones fading. */
	uint32_t arrived;
	uint32_t lost;
	/* Rounds of growth since the last cut. */
	uint32_t calm_rounds;

	struct srd_round {
		/* It ends when a transmission after this one arrives. */
		uint64_t last_order;
		uint64_t least_rtt;
		bool lost;
		bool marked;
		/* The window held something back. */
		bool limited;
		/* What arrives in it was sent before a cut, and says nothing of the new window. */
		bool after_cut;
	} round;
};

static inline uint32_t srd_cost(uint32_t length)
{
	return MAX(length, (uint32_t)SRD_COST_MIN);
}

void srd_window_init(struct srd_window *window, uint32_t most, uint32_t segment);
void srd_window_sample(struct srd_window *window, uint64_t rtt);
/* Returns whether that ended a round. */
bool srd_window_arrived(struct srd_window *window, uint64_t order, uint64_t latest_order);
void srd_window_lost(struct srd_window *window);
/* After a long silence, nothing is known of the network. */
void srd_window_restart(struct srd_window *window);

#endif

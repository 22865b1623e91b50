/*
 * Which way an SRD peer's next packet goes. Packets leave in runs, each on the next path, since a
 * run on one path can be one bundle. A path that loses all it is given is left out, but for a
 * single packet now and then.
 */
#ifndef CLIENT_ENGINE_SRD_PATHS_H
#define CLIENT_ENGINE_SRD_PATHS_H

#include "proto/srd.h"

enum {
	SRD_ANY_PATH = SRD_PATHS_MAX
};

/* An order is a peer's count of transmissions, at one of them. */
struct srd_path {
	/*
	 * The latest that is known to have arrived: of reads at [true], else at [false]. Each kind
	 * is answered in order, but responses do not wait for ACKs.
	 */
	uint64_t arrived_order[2];
	/* Losses up to this one have counted as a strike. */
	uint64_t struck_order;
	/* While it is down: when to try it, and how often that has been done. */
	uint64_t trial_at;
	uint8_t trials;
	/* Losses, a round trip or more apart, since anything arrived. */
	uint8_t strikes;
};

struct srd_paths {
	uint8_t count;
	uint8_t current;
	/* The one that ACKs are asked to take. It changes only when they stop coming. */
	uint8_t for_acks;
	/* A bit for each path. */
	uint8_t down;
	uint32_t run_left;
	struct srd_path each[SRD_PATHS_MAX];
};

void srd_paths_init(struct srd_paths *paths, uint32_t count, uint32_t seed);
/* The path for a packet, which is not `avoid` if there is another. A new run has that length. */
uint8_t srd_paths_take(struct srd_paths *paths, uint8_t avoid, uint32_t run, uint64_t now);
void srd_path_arrived(struct srd_paths *paths, uint8_t index, bool read, uint64_t order);
/* A packet is lost, and nothing sent after it on its path has arrived. */
void srd_path_strike(struct srd_paths *paths, uint8_t index, uint64_t order, uint64_t latest_order,
		     uint64_t now);

#endif

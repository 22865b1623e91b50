/*
 * The values that the verbs give to FLUSH. Older headers lack them, and newer ones have them as
 * enumerators, which the preprocessor cannot test for; so they have names of their own here.
 */
#ifndef PROTO_FLUSH_H
#define PROTO_FLUSH_H

#include "proto/access.h"

enum {
	/* Of enum ibv_wr_opcode, enum ibv_wc_opcode and send_ops_flags. */
	WR_OPCODE_FLUSH = 14,
	WC_OPCODE_FLUSH = 8,
	SEND_OPS_FLUSH = 1 << 11,
};

/* What the data must have become. The verbs and the packet use the same bits. */
enum flush_placement {
	FLUSH_GLOBAL = 1 << 0,
	FLUSH_PERSISTENT = 1 << 1,
	FLUSH_PLACEMENTS = FLUSH_GLOBAL | FLUSH_PERSISTENT,
};

enum flush_level {
	FLUSH_RANGE,
	FLUSH_WHOLE_REGION,
};

/* A packet has the level above the placement, in one word. */
enum {
	FLUSH_PLACEMENT_MASK = 0xf,
	FLUSH_LEVEL_SHIFT = 4,
	FLUSH_LEVEL_MASK = 0x3,
};

#endif

/* Completion queues. One outlives and spans QPs and PDs, so it belongs to the context. */
#ifndef DAEMON_CORE_CQ_H
#define DAEMON_CORE_CQ_H

#include "daemon/core/restrack.h"

struct cq {
	struct tracked tracked;
	/* The send and receive queues that complete here. */
	uint32_t users;
	/* As granted. */
	uint32_t size;
	struct region *region;
};

int cq_create(struct context *context, uint32_t size, struct cq **ret_cq, struct refusal *refusal);
/* The CQ must have no users. */
void cq_destroy(struct cq *cq);

#endif

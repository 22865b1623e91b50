/* A context's queue memory, mapped as it is needed in segments that double in size. */
#ifndef CLIENT_LIB_MEMORY_H
#define CLIENT_LIB_MEMORY_H

#include "common/refusal.h"
#include "proto/queue.h"

struct queue_memory {
	int fd;
	/* Segment 0 is the first; segment N covers offsets 2^(N-1) to 2^N. */
	char *segments[QUEUE_MEMORY_ORDER + 1];
};

/* Where a region that the daemon handed out lies in this process. */
int queue_memory_map(struct queue_memory *memory, uint64_t offset, uint64_t size,
		     void **ret_address, struct refusal *refusal);
/* In the child of a fork: lets go of the parent's memory, and leaves zeros at its addresses. */
void queue_memory_disown(struct queue_memory *memory);
void queue_memory_done(struct queue_memory *memory);

#endif

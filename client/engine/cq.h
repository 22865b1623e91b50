/* A completion queue, as the engine fills it and the program empties it. */
#ifndef CLIENT_ENGINE_CQ_H
#define CLIENT_ENGINE_CQ_H

#include <string.h>

#include "client/engine/engine.h"

struct qp;

struct cq {
	/* Newer headers may add methods to the extended form, which must read as NULL. */
	union {
		struct ibv_cq verbs;
		struct ibv_cq_ex extended;
		char abi_room[sizeof(struct ibv_cq_ex) + 8 * sizeof(void *)];
	};
	struct engine *engine;
	/* In queue memory, with the ring behind it. */
	struct cq_header *header;
	struct ring_layout ring;
	/* The header has a copy for the daemon. */
	enum cq_arm_state armed;
	bool has_timestamps;
	/* Or, in their place, each receive has its sender's GID: see srd_entry_source(). */
	bool has_sources;
	/* A completion that finds the CQ full replaces the oldest, and is no error. */
	bool ignores_overrun;
	/* The queues that complete here. */
	uint32_t users;
	/* Where completion events go, or NULL. */
	struct event_queue *channel;
	/* Events handed to the program, which it must acknowledge before it destroys the CQ. */
	uint32_t completion_events;
	uint32_t async_events;
};

static inline struct cq_entry *cq_entry_at(const struct cq *cq, uint32_t index)
{
	return (struct cq_entry *)((char *)cq->header + ring_entry_offset(&cq->ring, index));
}

static inline uint32_t cq_pending(const struct cq *cq)
{
	return index_get(&cq->header->ring.pidx) - index_get(&cq->header->ring.cidx);
}

/* What follows an entry's stamp. */
#define CQ_BODY_OFFSET offsetof(struct cq_entry, sq_release)
#define CQ_BODY_SIZE (sizeof(struct cq_entry) - CQ_BODY_OFFSET)

/* The entry to fill in, zeroed; NULL if the CQ has overrun, which it reports. */
struct cq_entry *cq_begin(struct cq *cq);

/* Whether cq_next_entry() will do in place of cq_begin(). */
static inline bool cq_is_plain(const struct cq *cq)
{
	return cq_pending(cq) < cq->ring.size && !cq->has_timestamps;
}

static inline struct cq_entry *cq_next_entry(struct cq *cq)
{
	uint32_t index = index_get(&cq->header->ring.pidx);
	struct cq_entry *entry = cq_entry_at(cq, index);

	entry_stamp(&entry->stamp, index);
	memset((char *)entry + CQ_BODY_OFFSET, 0, CQ_BODY_SIZE);
	return entry;
}

void cq_notify(struct cq *cq, const struct cq_entry *entry, bool solicited);

static inline void cq_commit(struct cq *cq, const struct cq_entry *entry, bool solicited)
{
	index_advance(&cq->header->ring.pidx);
	if (unlikely(cq->armed != CQ_UNARMED))
		cq_notify(cq, entry, solicited);
}

void cq_set_armed(struct cq *cq, enum cq_arm_state state);
/* Moves to another ring, which is zeroed and has room for what is pending. */
void cq_move(struct cq *cq, struct cq_header *header, struct ring_layout ring);
/* Removes a QP's completions, as it is reset or destroyed. */
void cq_purge(struct cq *cq, const struct qp *qp);

#endif

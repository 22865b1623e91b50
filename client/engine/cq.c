#include "client/engine/cq.h"

#include <string.h>

#include "client/engine/qp.h"

/* What follows an entry's stamp. */
#define BODY_OFFSET offsetof(struct cq_entry, sq_release)
#define BODY_SIZE (sizeof(struct cq_entry) - BODY_OFFSET)

static bool make_room(struct cq *cq)
{
	if (cq->ignores_overrun)
		(void)cq_take(cq);
	else if (!cq->header->overrun)
		(void)event_queue_push(&cq->engine->events, IBV_EVENT_CQ_ERR, cq,
				       &cq->async_events);
	cq->header->overrun = true;
	return cq->ignores_overrun;
}

struct cq_entry *cq_begin(struct cq *cq)
{
	uint32_t index = index_get(&cq->header->ring.pidx);
	struct cq_entry *entry = cq_entry_at(cq, index);

	if (unlikely(cq_pending(cq) >= cq->ring.size) && !make_room(cq))
		return NULL;
	entry_stamp(&entry->stamp, index);
	memset((char *)entry + BODY_OFFSET, 0, BODY_SIZE);
	if (unlikely(cq->has_timestamps))
		entry->timestamp = cq->engine->hooks->now();
	return entry;
}

void cq_set_armed(struct cq *cq, enum cq_arm_state state)
{
	cq->engine->armed_cqs += (state != CQ_UNARMED) - (cq->armed != CQ_UNARMED);
	cq->armed = state;
	cq->header->armed = state;
}

void cq_commit(struct cq *cq, const struct cq_entry *entry, bool solicited)
{
	index_advance(&cq->header->ring.pidx);
	if (likely(cq->armed == CQ_UNARMED))
		return;
	if (cq->armed == CQ_ARMED_SOLICITED && !solicited && entry->status == IBV_WC_SUCCESS)
		return;
	/* With no memory for the event, the next completion tries again. */
	if (!cq->channel || event_queue_push(cq->channel, 0, cq, &cq->completion_events) == 0)
		cq_set_armed(cq, CQ_UNARMED);
}

const struct cq_entry *cq_take(struct cq *cq)
{
	const struct cq_entry *entry;

	if (!cq_pending(cq))
		return NULL;
	entry = cq_entry_at(cq, index_get(&cq->header->ring.cidx));
	if (!(entry->opcode & IBV_WC_RECV))
		index_set(&((struct qp *)entry->qp)->header->sq_released, entry->sq_release);
	index_advance(&cq->header->ring.cidx);
	return entry;
}

void cq_move(struct cq *cq, struct cq_header *header, struct ring_layout ring)
{
	uint32_t end = index_get(&cq->header->ring.pidx);

	for (uint32_t index = index_get(&cq->header->ring.cidx); index != end; index++)
		memcpy((char *)header + ring_entry_offset(&ring, index), cq_entry_at(cq, index),
		       sizeof(struct cq_entry));
	memcpy(header, cq->header, sizeof(*header));
	cq->header = header;
	cq->ring = ring;
}

void cq_purge(struct cq *cq, const struct qp *qp)
{
	uint32_t oldest = index_get(&cq->header->ring.cidx);
	uint32_t kept = index_get(&cq->header->ring.pidx);

	/* The others close up towards the newest, so that both indices only ever grow. */
	for (uint32_t index = kept; index != oldest;) {
		const struct cq_entry *entry = cq_entry_at(cq, --index);

		if (entry->qp != qp && --kept != index)
			memcpy((char *)cq_entry_at(cq, kept) + BODY_OFFSET,
			       (const char *)entry + BODY_OFFSET, BODY_SIZE);
	}
	index_set(&cq->header->ring.cidx, kept);
}

#include "client/engine/cq.h"

#include <string.h>

#include "client/engine/qp.h"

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
	struct cq_entry *entry;

	if (unlikely(cq_pending(cq) >= cq->ring.size) && !make_room(cq))
		return NULL;
	entry = cq_next_entry(cq);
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

void cq_notify(struct cq *cq, const struct cq_entry *entry, bool solicited)
{
	if (cq->armed == CQ_ARMED_SOLICITED && !solicited && entry->status == IBV_WC_SUCCESS)
		return;
	/* With no memory for the event, the next completion tries again. */
	if (!cq->channel || event_queue_push(cq->channel, 0, cq, &cq->completion_events) == 0)
		cq_set_armed(cq, CQ_UNARMED);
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
			memcpy((char *)cq_entry_at(cq, kept) + CQ_BODY_OFFSET,
			       (const char *)entry + CQ_BODY_OFFSET, CQ_BODY_SIZE);
	}
	index_set(&cq->header->ring.cidx, kept);
}

#include "client/engine/srq.h"

#include <errno.h>
#include <string.h>

static struct recv_wqe *entry_at(struct srq_header *header, const struct ring_layout *ring,
				 uint32_t index)
{
	return (struct recv_wqe *)((char *)header + ring_entry_offset(ring, index));
}

static void copy_receive(struct recv_wqe *to, const struct recv_wqe *from)
{
	memcpy(to, from, sizeof(*from) + from->sge_count * sizeof(from->sges[0]));
}

bool srq_take(struct srq *srq, struct recv_wqe *ret_receive)
{
	struct srq_header *header = srq->header;

	if (unlikely(!srq_pending(srq)))
		return false;
	copy_receive(ret_receive, entry_at(header, &srq->ring, index_get(&header->ring.cidx)));
	index_advance(&header->ring.cidx);
	/* With no memory for the event, the next receive tries again. */
	if (unlikely(srq_pending(srq) < header->limit) &&
	    event_queue_push(&srq->engine->events, IBV_EVENT_SRQ_LIMIT_REACHED, srq,
			     &srq->async_events) == 0)
		header->limit = 0;
	return true;
}

static int post_one(struct srq *srq, const struct ibv_recv_wr *wr, struct refusal *refusal)
{
	uint32_t index = index_get(&srq->header->ring.pidx);
	struct recv_wqe *wqe = entry_at(srq->header, &srq->ring, index);

	if (unlikely((uint32_t)wr->num_sge > srq->max_sge))
		return refuse(refusal, -EINVAL, "num_sge is %d, but max_sge is %u", wr->num_sge,
			      srq->max_sge);
	if (unlikely(srq_pending(srq) >= srq->ring.size))
		return -ENOMEM;
	entry_stamp(&wqe->stamp, index);
	wqe->wr_id = wr->wr_id;
	wqe->sge_count = wr->num_sge;
	wqe->length = 0;
	for (int i = 0; i < wr->num_sge; i++) {
		wqe->sges[i] = wr->sg_list[i];
		wqe->length += wr->sg_list[i].length;
	}
	index_advance(&srq->header->ring.pidx);
	return 0;
}

int srq_post(struct srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad,
	     struct refusal *refusal)
{
	for (; wr; wr = wr->next) {
		int error = post_one(srq, wr, refusal);

		if (unlikely(error)) {
			*bad = wr;
			return error;
		}
	}
	return 0;
}

void srq_move(struct srq *srq, struct srq_header *header, struct ring_layout ring)
{
	uint32_t oldest = index_get(&srq->header->ring.cidx);
	uint32_t end = index_get(&srq->header->ring.pidx);

	for (uint32_t index = oldest; index != end; index++)
		copy_receive(entry_at(header, &ring, index),
			     entry_at(srq->header, &srq->ring, index));
	header->limit = srq->header->limit;
	index_set(&header->ring.cidx, oldest);
	index_set(&header->ring.pidx, end);
	srq->header = header;
	srq->ring = ring;
}

#include "client/engine/held_ack.h"

bool held_ack_collect(struct link *link)
{
	uint64_t word =
		atomic_load_explicit(&link->ring.theirs->control.held_ack, memory_order_acquire);
	struct qp *qp;

	/* It must not overtake a read's response. */
	if (likely(!word) || ring_readable(&link->ring))
		return false;
	qp = idmap_get(&link->engine->qps, word >> LINK_HELD_QPN_SHIFT);
	return qp && qp->link == link && completer_take_ack(qp, word & PSN_MASK);
}

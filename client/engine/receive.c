/*
 * The receive that a responder holds while a message fills it. One of the QP's own stays in its
 * ring until it is finished; one from an SRQ is a copy, since other QPs finish theirs in any order.
 */
#include "client/engine/qp.h"

struct srq *receive_srq(const struct qp *qp)
{
	struct srq *srq;

	if (likely(qp->service != SERVICE_XRC))
		return qp->srq;
	srq = srq_find(qp->engine, qp->responder.srqn);
	return srq && srq->xrcdn == qp->xrcdn ? srq : NULL;
}

struct cq *receive_cq(const struct qp *qp)
{
	const struct srq *srq;

	if (likely(qp->recv_cq))
		return qp->recv_cq;
	srq = receive_srq(qp);
	return srq ? srq->cq : NULL;
}

bool receive_take(struct qp *qp)
{
	const struct ring_indices *rq = &qp->header->rq;

	if (qp->taken_receive) {
		if (unlikely(!srq_take(receive_srq(qp), qp->taken_receive)))
			return false;
		qp->responder.receive = qp->taken_receive;
		return true;
	}
	if (unlikely(index_get(&rq->cidx) == index_get(&rq->pidx)))
		return false;
	qp->responder.receive = qp_recv_at(qp, index_get(&rq->cidx));
	return true;
}

struct cq_entry *receive_finish(struct qp *qp, enum ibv_wc_status status)
{
	uint64_t wr_id = qp->responder.receive->wr_id;
	struct cq *cq = receive_cq(qp);
	struct cq_entry *entry;

	qp->responder.receive = NULL;
	if (!qp->taken_receive)
		index_advance(&qp->header->rq.cidx);
	qp_count(qp, status == IBV_WC_SUCCESS ? COUNTER_RDMA_RECVS : COUNTER_RESP_CQE_ERROR, 1);
	entry = likely(cq) ? qp_begin_completion(qp, cq, wr_id, status) : NULL;
	if (unlikely(!entry))
		return NULL;
	entry->opcode = IBV_WC_RECV;
	/* It outlives an XRC target, and must not be purged as a later QP's at that address. */
	if (qp->xrcdn)
		entry->qp = NULL;
	return entry;
}

bool receive_fail(struct qp *qp, enum ibv_wc_status status)
{
	struct cq_entry *entry = receive_finish(qp, status);

	if (entry)
		cq_commit(receive_cq(qp), entry, false);
	return entry;
}

bool receive_abandon(struct qp *qp, enum ibv_wc_status status)
{
	if (qp->responder.receive && qp->taken_receive)
		return receive_fail(qp, status);
	qp->responder.receive = NULL;
	return true;
}

void receives_flush(struct qp *qp)
{
	if (qp->responder.receive)
		receive_fail(qp, IBV_WC_WR_FLUSH_ERR);
	/* An SRQ's other receives are left to the QPs that share it. */
	while (!qp->taken_receive && receive_take(qp))
		receive_fail(qp, IBV_WC_WR_FLUSH_ERR);
}

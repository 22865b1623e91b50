/* A shared receive queue. Everything here is called under the engine's lock. */
#ifndef CLIENT_ENGINE_SRQ_H
#define CLIENT_ENGINE_SRQ_H

#include "client/engine/cq.h"
#include "common/refusal.h"

enum {
	/* Room for any receive with its pieces. */
	RECV_WQE_SIZE_MAX = sizeof(struct recv_wqe) + DEVICE_SGE_MAX * sizeof(struct ibv_sge),
};

struct srq {
	struct ibv_srq verbs;
	struct engine *engine;
	/* In queue memory, with the ring behind it. A resize replaces both. */
	struct srq_header *header;
	struct ring_layout ring;
	uint32_t max_sge;
	uint32_t number;
	/* The PD of its receives' keys; for XRC, also of the remote keys of requests that name it.
	 */
	uint32_t pdn;
	/* An XRC SRQ's domain, and where its receives complete. Otherwise 0 and NULL. */
	uint32_t xrcdn;
	struct cq *cq;
	uint32_t async_events;
};

/*
 * The SRQ with that number, or NULL. The caller compares xrcdn with its QP's. No QP holds an XRC
 * SRQ, so it can go between two packets of a message: keep the number, and not the pointer.
 */
static inline struct srq *srq_find(const struct engine *engine, uint32_t number)
{
	return idmap_get(&engine->srqs, number);
}

static inline uint32_t srq_pending(const struct srq *srq)
{
	return index_get(&srq->header->ring.pidx) - index_get(&srq->header->ring.cidx);
}

/*
 * Moves the oldest receive into a buffer of RECV_WQE_SIZE_MAX bytes, and raises the limit event if
 * that is due. False if the queue is empty.
 */
bool srq_take(struct srq *srq, struct recv_wqe *ret_receive);
/* As qp_post_recv(). */
int srq_post(struct srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad,
	     struct refusal *refusal);
/* Carries the queue over to other memory, whose ring must have room for what is pending. */
void srq_move(struct srq *srq, struct srq_header *header, struct ring_layout ring);

#endif

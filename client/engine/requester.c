/* The requester of a connected QP turns its send queue into packets. */
#include "client/engine/qp.h"

/* On a wire the window would close without acknowledgements in mid-message. */
enum {
	ACK_REQUEST_INTERVAL = 16
};

bool requester_gather(const struct qp *qp, const struct send_wqe *wqe, uint32_t offset, char *to,
		      uint32_t length)
{
	const struct sge_list list = { wqe->sges, wqe->sge_count, qp->pdn };

	if (!(wqe->flags & IBV_SEND_INLINE))
		return sge_gather(qp->engine, &list, offset, to, length);
	memcpy(to, (const char *)wqe->sges + offset, length);
	return true;
}

/* Gives the next request its PSNs; false if it has to wait for earlier ones to finish. */
static bool start_request(struct qp *qp, struct send_wqe *wqe)
{
	struct requester *requester = &qp->requester;
	bool answered = request_table[wqe->opcode].traits & TRAIT_ANSWERED;
	uint32_t count = psn_count(wqe->length, qp->mtu_order);

	if (unlikely(wqe->length > DEVICE_MESSAGE_MAX))
		wqe->status = IBV_WC_LOC_LEN_ERR;
	if (unlikely(answered && !qp->attr.max_rd_atomic))
		wqe->status = IBV_WC_LOC_QP_OP_ERR;
	if (unlikely(wqe->status != IBV_WC_SUCCESS))
		count = 0;
	else if (answered && requester->answers_due >= qp->attr.max_rd_atomic)
		return false;
	if (wqe->flags & IBV_SEND_FENCE && requester->answers_due)
		return false;
	if (unlikely(requester->fresh_psn + count - requester->unacked_psn > PSN_WINDOW))
		return false;

	wqe->first_psn = requester->fresh_psn;
	wqe->psn_count = count;
	requester->fresh_psn += count;
	requester->fresh++;
	requester->answers_due += answered;
	qp->header->sq_psn = requester->fresh_psn & PSN_MASK;
	return true;
}

static void note_sent(struct qp *qp, const struct send_wqe *wqe, uint32_t count)
{
	struct requester *requester = &qp->requester;

	requester->psn += count;
	if (requester->psn == wqe->first_psn + wqe->psn_count)
		requester->next++;
	if ((int32_t)(requester->psn - requester->unsent_psn) > 0)
		requester->unsent_psn = requester->psn;
	if (!qp_is_reliable(qp))
		requester->unacked_psn = requester->psn;
}

/* Sends the packet at the requester's PSN, and returns its length; -1 if there is no room. */
static int send_packet(struct qp *qp, struct send_wqe *wqe)
{
	const struct request_info *info = &request_table[wqe->opcode];
	struct requester *requester = &qp->requester;
	uint32_t offset = (requester->psn - wqe->first_psn) << qp->mtu_order;
	uint32_t left = wqe->length - offset;
	bool answered = info->traits & TRAIT_ANSWERED;
	uint32_t length = answered ? 0 : MIN(left, qp_segment_size(qp));
	uint32_t count = psn_count(answered ? left : length, qp->mtu_order);
	unsigned int position =
		(offset ? 0 : TRAIT_FIRST) | (answered || length == left ? TRAIT_LAST : 0);
	struct packet packet = {
		.opcode = qp->service | info->operations[position],
		.mtu_order = qp->mtu_order,
		.qpn = qp->attr.dest_qp_num,
		.psn = requester->psn & PSN_MASK,
		.length = length,
		.immediate = wqe->immediate,
	};
	struct ring_space space;

	if (!link_reserve(qp->link, length, &space))
		return -1;
	if (unlikely(!requester_gather(qp, wqe, offset, space.payload, length))) {
		wqe->status = IBV_WC_LOC_PROT_ERR;
		return 0;
	}
	if (!(info->traits & TRAIT_SEND)) {
		packet.remote.address = wqe->remote.address + offset;
		packet.remote.key = wqe->remote.key;
		packet.remote.length = left;
	}
	if (position & TRAIT_LAST && wqe->flags & IBV_SEND_SOLICITED)
		packet.flags |= PACKET_SOLICITED;
	if (position & TRAIT_LAST ||
	    requester->psn % ACK_REQUEST_INTERVAL + count >= ACK_REQUEST_INTERVAL)
		packet.flags |= PACKET_ACK_REQUEST;
	qp_transmit(qp, qp->link, &space, &packet);
	requester->link_written = qp->link->ring.written;
	note_sent(qp, wqe, count);
	return (int)length;
}

/* The request to send from next, or NULL. */
static struct send_wqe *next_request(struct qp *qp)
{
	struct requester *requester = &qp->requester;
	struct send_wqe *wqe;

	if (requester->next == index_get(&qp->header->sq.pidx) || requester->rnr_waiting)
		return NULL;
	wqe = qp_send_at(qp, requester->next);
	if (requester->next == requester->fresh && !start_request(qp, wqe))
		return NULL;
	/* A local error is reported in order, once all before it are done. */
	return likely(wqe->status == IBV_WC_SUCCESS) ? wqe : NULL;
}

static enum turn send_some(struct qp *qp)
{
	uint32_t bytes = 0;

	for (int packets = 0; packets < TURN_PACKETS && bytes < TURN_BYTES; packets++) {
		struct send_wqe *wqe = next_request(qp);
		int length;

		if (!wqe)
			return TURN_DONE;
		if (unlikely(!qp->link || qp->link->state == LINK_DOWN)) {
			/* As good as sent, and lost. */
			qp_count(qp, COUNTER_SEND_ERR, 1);
			note_sent(qp, wqe, wqe->first_psn + wqe->psn_count - qp->requester.psn);
			packets--;
			continue;
		}
		length = send_packet(qp, wqe);
		if (length < 0)
			return TURN_NO_ROOM;
		bytes += length;
	}
	return next_request(qp) ? TURN_OVER : TURN_DONE;
}

static enum turn take_turn(struct sender *sender)
{
	struct qp *qp = container_of(sender, struct qp, requester.sender);
	enum turn turn;

	if (unlikely(qp->state != IBV_QPS_RTS))
		return TURN_DONE;
	turn = send_some(qp);
	completer_retire(qp);
	if (unlikely(qp->state != IBV_QPS_RTS))
		return TURN_DONE;
	if (qp_is_reliable(qp) && !qp->requester.timer.deadline)
		completer_start_timer(qp);
	return turn;
}

void requester_run(struct qp *qp)
{
	struct sender *sender = &qp->requester.sender;

	if (unlikely(qp->state != IBV_QPS_RTS) ||
	    index_get(&qp->header->sq.cidx) == index_get(&qp->header->sq.pidx))
		return;
	if (!qp->link) {
		if (!sender->queue)
			sender->take_turn(sender);
	} else if (unlikely(qp->link->state == LINK_DOWN) && qp_is_reliable(qp)) {
		/* No retry could succeed, so the program need not wait for them all. */
		qp_count(qp, COUNTER_RETRY_EXCEEDED_ERR, 1);
		qp_fail_send(qp, IBV_WC_RETRY_EXC_ERR);
	} else {
		link_send(qp->link, &qp->link->requesters, sender);
	}
}

void requester_init(struct qp *qp)
{
	bool datagram = qp->service == SERVICE_UD;
	uint32_t index = index_get(&qp->header->sq.pidx);

	qp->requester = (struct requester){
		.sender.take_turn = datagram ? datagram_take_turn : take_turn,
		.timer.expire = datagram ? datagram_expire : completer_expire,
		.next = index,
		.fresh = index,
	};
}

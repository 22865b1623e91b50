/*
 * The responder executes requests. A packet goes through a row of short steps, any of which may
 * end it with an outcome; one table then says what each outcome means for the peer, the receive
 * and the QP.
 */
#include "client/engine/copy.h"
#include "client/engine/qp.h"

enum outcome {
	GO_ON,
	/* Nothing more to do, and no reply. */
	DROPPED,
	DUPLICATE,
	OUT_OF_SEQUENCE,
	/* Earlier answers have yet to leave; the peer is asked to send this again after them. */
	BUSY,
	NOT_READY,
	INVALID,
	BAD_LENGTH,
	NO_ACCESS,
	BAD_RECEIVE,
	CQ_OVERRUN,
};

struct request {
	struct qp *qp;
	struct responder *responder;
	const struct packet *packet;
	const char *payload;
	unsigned int traits;
	/* Where a write's payload goes. */
	char *target;
};

enum {
	NO_EVENT = -1
};

/* The outcomes that move a reliable QP to ERR. The event is raised only if no receive can tell. */
static const struct fatal_outcome {
	uint8_t syndrome;
	enum ibv_wc_status status;
	int event;
} fatal_outcomes[] = {
	[INVALID] = { SYNDROME_INVALID_REQUEST, IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR },
	[BAD_LENGTH] = { SYNDROME_INVALID_REQUEST, IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR },
	[NO_ACCESS] = { SYNDROME_ACCESS, IBV_WC_REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR },
	[BAD_RECEIVE] = { SYNDROME_OPERATION, IBV_WC_LOC_QP_OP_ERR, NO_EVENT },
	[CQ_OVERRUN] = { 0, IBV_WC_GENERAL_ERR, NO_EVENT },
};

static enum outcome check_psn(struct request *request)
{
	const struct qp *qp = request->qp;
	uint32_t distance = psn_distance(qp->header->rq_psn, request->packet->psn);

	if (qp->service == SERVICE_UD)
		return GO_ON;
	if (likely(distance == 0)) {
		request->responder->dropping = false;
		return GO_ON;
	}
	if (distance >= PSN_WINDOW)
		return DUPLICATE;
	/* One NAK for each gap. */
	return request->responder->dropping ? DROPPED : OUT_OF_SEQUENCE;
}

static enum outcome catch_up(struct qp *qp)
{
	if (!reply_catch_up(qp))
		return BUSY;
	return qp->state == IBV_QPS_ERR ? DROPPED : GO_ON;
}

/* A write or a send must not overtake the reading of memory that was asked for before it. */
static enum outcome wait_for_answers(struct request *request)
{
	const struct responder *responder = request->responder;

	if (likely(responder->answers_unsent == responder->answers_end) ||
	    request->traits & TRAIT_READ)
		return GO_ON;
	return catch_up(request->qp);
}

static enum outcome check_sequence(struct request *request)
{
	unsigned int expected = request->traits & TRAIT_FIRST ? 0 : request->traits & TRAIT_KIND;

	return likely(request->responder->open_kind == expected) ? GO_ON : INVALID;
}

static uint32_t rights_needed(const struct request *request)
{
	if (request->traits & TRAIT_WRITE)
		return IBV_ACCESS_REMOTE_WRITE;
	return request->traits & TRAIT_READ ? IBV_ACCESS_REMOTE_READ : 0;
}

static enum outcome check_rights(struct request *request)
{
	uint32_t needed = rights_needed(request);

	return likely((request->qp->attr.qp_access_flags & needed) == needed) ? GO_ON : INVALID;
}

static enum outcome take_resources(struct request *request)
{
	struct responder *responder = request->responder;
	struct qp *qp = request->qp;
	const struct ring_indices *rq = &qp->header->rq;

	if (request->traits & TRAIT_ANSWERED) {
		if (!qp->attr.max_dest_rd_atomic)
			return INVALID;
		if (responder->answers_end - responder->answers_unsent <
		    qp->attr.max_dest_rd_atomic)
			return GO_ON;
		return catch_up(qp);
	}
	if (responder->receive || !(request->traits & (TRAIT_SEND | TRAIT_IMMEDIATE)))
		return GO_ON;
	if (unlikely(index_get(&rq->cidx) == index_get(&rq->pidx)))
		return NOT_READY;
	responder->receive = qp_recv_at(qp, index_get(&rq->cidx));
	return GO_ON;
}

static void open_message(struct request *request)
{
	struct responder *responder = request->responder;

	responder->offset = 0;
	if (request->traits & TRAIT_SEND)
		return;
	responder->address = request->packet->remote.address;
	responder->key = request->packet->remote.key;
	responder->length = request->packet->remote.length;
}

static enum outcome check_length(struct request *request)
{
	const struct responder *responder = request->responder;
	const struct packet *packet = request->packet;
	uint64_t end;

	if (request->traits & TRAIT_FIRST)
		open_message(request);
	end = (uint64_t)responder->offset + packet->length;
	if (request->qp->service != SERVICE_UD &&
	    unlikely(!packet_fits_mtu(packet, request->traits, request->qp->mtu_order)))
		return BAD_LENGTH;
	if (request->traits & TRAIT_SEND)
		return likely(end <= MIN(responder->receive->length, DEVICE_MESSAGE_MAX))
			       ? GO_ON
			       : BAD_LENGTH;
	if (responder->length > DEVICE_MESSAGE_MAX)
		return BAD_LENGTH;
	if (request->traits & TRAIT_READ)
		return packet->length ? BAD_LENGTH : GO_ON;
	if (request->traits & TRAIT_LAST)
		return end == responder->length ? GO_ON : BAD_LENGTH;
	return end < responder->length ? GO_ON : BAD_LENGTH;
}

/* Afresh for each packet, and for all that is left of the message. */
static enum outcome check_key(struct request *request)
{
	const struct responder *responder = request->responder;
	const struct qp *qp = request->qp;
	const struct region *region;

	if (request->traits & TRAIT_SEND || !responder->length)
		return GO_ON;
	region = region_find(qp->engine, responder->key, qp->pdn, rights_needed(request));
	request->target = region_range(region, responder->address + responder->offset,
				       responder->length - responder->offset);
	return likely(request->target) ? GO_ON : NO_ACCESS;
}

static enum outcome execute(struct request *request)
{
	struct responder *responder = request->responder;
	uint32_t length = request->packet->length;
	struct qp *qp = request->qp;

	if (request->traits & TRAIT_SEND) {
		const struct sge_list list = { responder->receive->sges,
					       responder->receive->sge_count, qp->pdn };

		if (unlikely(!sge_scatter(qp->engine, &list, responder->offset, request->payload,
					  length)))
			return BAD_RECEIVE;
	} else if (request->traits & TRAIT_WRITE) {
		if (request->target)
			copy_in_order(request->target, request->payload, length);
		qp_count(qp, COUNTER_RX_WRITE_REQUESTS, !!(request->traits & TRAIT_LAST));
	} else {
		qp_count(qp, COUNTER_RX_READ_REQUESTS, 1);
	}
	responder->offset += length;
	return GO_ON;
}

static enum outcome complete(struct request *request)
{
	const struct packet *packet = request->packet;
	struct qp *qp = request->qp;
	struct cq_entry *entry;

	if (!(request->traits & TRAIT_LAST) || !(request->traits & (TRAIT_SEND | TRAIT_IMMEDIATE)))
		return GO_ON;
	entry = qp_finish_receive(qp, IBV_WC_SUCCESS);
	if (unlikely(!entry))
		return CQ_OVERRUN;
	entry->byte_len = request->responder->offset;
	if (request->traits & TRAIT_WRITE)
		entry->opcode = IBV_WC_RECV_RDMA_WITH_IMM;
	if (request->traits & TRAIT_IMMEDIATE) {
		entry->flags |= IBV_WC_WITH_IMM;
		entry->immediate = packet->immediate;
	}
	if (qp->service == SERVICE_UD) {
		entry->flags |= IBV_WC_GRH;
		entry->source_qpn = packet->datagram.source_qpn & QPN_MASK;
	} else {
		entry->source_qpn = qp->attr.dest_qp_num;
	}
	cq_commit(qp->recv_cq, entry, packet->flags & PACKET_SOLICITED);
	return GO_ON;
}

static enum outcome acknowledge(struct request *request)
{
	const struct packet *packet = request->packet;
	struct qp *qp = request->qp;
	struct qp_header *header = qp->header;
	uint32_t length = request->traits & TRAIT_READ ? packet->remote.length : packet->length;

	request->responder->open_kind =
		request->traits & TRAIT_LAST ? 0 : request->traits & TRAIT_KIND;
	if (request->traits & TRAIT_LAST)
		header->msn = (header->msn + 1) & PSN_MASK;
	if (qp->service == SERVICE_UD)
		return GO_ON;
	header->rq_psn = (packet->psn + psn_count(length, qp->mtu_order)) & PSN_MASK;
	if (request->traits & TRAIT_ANSWERED)
		reply_to_request(qp, packet);
	else if (packet->flags & PACKET_ACK_REQUEST)
		reply_acknowledge(qp, SYNDROME_ACK, 0, header->rq_psn - 1);
	return GO_ON;
}

static enum outcome (*const steps[])(struct request *request) = {
	check_psn,    wait_for_answers, check_sequence, check_rights, take_resources,
	check_length, check_key,	execute,	complete,     acknowledge,
};

static void fail(struct qp *qp, enum outcome outcome)
{
	const struct fatal_outcome *fatal = &fatal_outcomes[outcome];
	bool held = qp->responder.receive;

	if (outcome == NO_ACCESS)
		qp_count(qp, COUNTER_RESP_REMOTE_ACCESS_ERRORS, 1);
	if (fatal->syndrome && qp_is_reliable(qp))
		reply_acknowledge(qp, fatal->syndrome, 0, qp->header->rq_psn);
	if (held) {
		struct cq_entry *entry = qp_finish_receive(qp, fatal->status);

		if (entry)
			cq_commit(qp->recv_cq, entry, false);
	}
	qp_fail(qp, fatal->status);
	if (!held && fatal->event != NO_EVENT)
		qp_raise(qp, fatal->event);
}

static void refuse_for_now(struct qp *qp, uint8_t syndrome, uint8_t flags)
{
	qp->responder.dropping = true;
	reply_acknowledge(qp, syndrome, flags, qp->header->rq_psn);
}

static void conclude_reliably(const struct request *request, enum outcome outcome)
{
	struct qp *qp = request->qp;

	/* An error must not cut short the answers to good requests before it. */
	if (outcome >= INVALID && request->traits & TRAIT_ANSWERED && !reply_catch_up(qp))
		outcome = BUSY;
	if (qp->state == IBV_QPS_ERR)
		return;

	switch (outcome) {
	case DROPPED:
		break;
	case DUPLICATE:
		qp_count(qp, COUNTER_DUPLICATE_REQUEST, 1);
		reply_to_duplicate(qp, request->packet);
		break;
	case OUT_OF_SEQUENCE:
		qp_count(qp, COUNTER_OUT_OF_SEQ_REQUEST, 1);
		refuse_for_now(qp, SYNDROME_SEQUENCE, 0);
		break;
	case BUSY:
		refuse_for_now(qp, SYNDROME_SEQUENCE, PACKET_BUSY);
		break;
	case NOT_READY:
		qp_count(qp, COUNTER_SEND_RNR_ERR, 1);
		refuse_for_now(qp, SYNDROME_RNR | qp->attr.min_rnr_timer, 0);
		break;
	default:
		fail(qp, outcome);
	}
}

/* Without replies, a bad message is dropped and its receive is used again. */
static void conclude_unreliably(const struct request *request, enum outcome outcome)
{
	if (outcome == BAD_RECEIVE || outcome == CQ_OVERRUN) {
		fail(request->qp, outcome);
		return;
	}
	if (outcome == BAD_LENGTH)
		qp_count(request->qp, COUNTER_DROP_MALFORMED, 1);
	request->responder->receive = NULL;
}

void responder_receive(struct qp *qp, const struct packet *packet, const char *payload)
{
	struct request request = {
		.qp = qp,
		.responder = &qp->responder,
		.packet = packet,
		.payload = payload,
		.traits = operation_table[packet->opcode & OP_MASK].traits,
	};
	enum outcome outcome = GO_ON;

	/* Unrolled, the steps become direct calls and are inlined. */
#pragma GCC unroll 16
	for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
		outcome = steps[i](&request);
		if (unlikely(outcome != GO_ON))
			break;
	}
	if (likely(outcome == GO_ON))
		return;
	if (outcome == NOT_READY)
		qp_count(qp, COUNTER_OUT_OF_BUFFER, 1);
	if (qp_is_reliable(qp))
		conclude_reliably(&request, outcome);
	else
		conclude_unreliably(&request, outcome);
}

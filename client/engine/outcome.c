/* What becomes of the peer, the receive and the QP when a request does not go through. */
#include "client/engine/responder.h"

enum {
	NO_EVENT = -1
};

static const struct error {
	/* The NAK, or 0 for none. */
	uint8_t syndrome;
	/* Of the receive that is held, if it cannot be used again. */
	enum ibv_wc_status status;
	/* Raised as the QP fails, unless there is a receive to tell of it. */
	int event;
	/* The fault lies at this end, so an unreliable QP fails too. */
	bool local;
} errors[] = {
	[INVALID] = { SYNDROME_INVALID_REQUEST, IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR,
		      false },
	[BAD_LENGTH] = { SYNDROME_INVALID_REQUEST, IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR,
			 false },
	[NO_ACCESS] = { SYNDROME_ACCESS, IBV_WC_REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR, false },
	[BAD_RECEIVE] = { SYNDROME_OPERATION, IBV_WC_LOC_QP_OP_ERR, NO_EVENT, true },
	[BAD_INVALIDATE] = { SYNDROME_INVALID_REQUEST, IBV_WC_REM_INV_REQ_ERR, NO_EVENT, false },
	[CQ_OVERRUN] = { 0, IBV_WC_GENERAL_ERR, NO_EVENT, true },
};

static void fail(struct qp *qp, const struct error *error)
{
	if (error->syndrome && qp_is_reliable(qp))
		reply_acknowledge(qp, error->syndrome, 0, qp->header->rq_psn);
	if (qp->responder.receive && receive_cq(qp))
		receive_fail(qp, error->status);
	else if (error->event != NO_EVENT)
		qp_raise(qp, error->event);
	qp_fail(qp, error->status);
}

static void refuse_for_now(struct qp *qp, const struct packet *packet, uint8_t syndrome,
			   uint8_t flags)
{
	qp->responder.dropping = true;
	qp->responder.stray_psn = packet->psn;
	reply_acknowledge(qp, syndrome, flags, qp->header->rq_psn);
}

static void conclude_reliably(struct qp *qp, const struct packet *packet, enum outcome outcome)
{
	/* An error must not cut short the answers to good requests before it. */
	if (outcome >= INVALID && !reply_catch_up(qp))
		outcome = BUSY;
	if (qp->state == IBV_QPS_ERR)
		return;

	switch (outcome) {
	case DUPLICATE:
		qp_count(qp, COUNTER_DUPLICATE_REQUEST, 1);
		reply_to_duplicate(qp, packet);
		break;
	case OUT_OF_SEQUENCE:
		refuse_for_now(qp, packet, SYNDROME_SEQUENCE, 0);
		break;
	case BUSY:
		refuse_for_now(qp, packet, SYNDROME_SEQUENCE, PACKET_BUSY);
		break;
	case NOT_READY:
		qp_count(qp, COUNTER_SEND_RNR_ERR, 1);
		refuse_for_now(qp, packet, SYNDROME_RNR | qp->attr.min_rnr_timer, 0);
		break;
	default:
		qp_count(qp, COUNTER_RESP_REMOTE_ACCESS_ERRORS, outcome == NO_ACCESS);
		fail(qp, &errors[outcome]);
	}
}

/* Without replies, the rest of a bad message is dropped and the QP goes on. */
static void conclude_unreliably(struct qp *qp, enum outcome outcome)
{
	if (errors[outcome].local) {
		fail(qp, &errors[outcome]);
		return;
	}
	if (outcome == NO_ACCESS)
		qp_count(qp, COUNTER_RESP_REMOTE_ACCESS_ERRORS, 1);
	else if (outcome >= INVALID)
		qp_count(qp, COUNTER_DROP_MALFORMED, 1);
	qp->responder.dropping = true;
	qp->responder.open_kind = 0;
	if (!receive_abandon(qp,
			     outcome >= INVALID ? errors[outcome].status : IBV_WC_REM_INV_REQ_ERR))
		fail(qp, &errors[CQ_OVERRUN]);
}

void responder_conclude(struct qp *qp, const struct packet *packet, enum outcome outcome)
{
	if (outcome == DROPPED)
		return;
	if (outcome == NOT_READY)
		qp_count(qp, COUNTER_OUT_OF_BUFFER, 1);
	if (outcome == OUT_OF_SEQUENCE)
		qp_count(qp, COUNTER_OUT_OF_SEQ_REQUEST, 1);
	if (qp_is_reliable(qp))
		conclude_reliably(qp, packet, outcome);
	else
		conclude_unreliably(qp, outcome);
}

#include "client/engine/congestion.h"

#include "client/engine/qp.h"
#include "proto/roce.h"

enum {
	/* A socket is charged about this much for a packet, however small. */
	COST_ORDER_MIN = 10,
	/* So that one lost ACK does not stop the flow. */
	ACKS_PER_WINDOW = 4,
	BURST_BYTES = 32 << 10,
	/* A burst that draws no complaint takes this part off the pause. */
	PAUSE_DECAY = 16,
};

/* The least time between one QP's CNPs, as is usual for hardware. */
#define CNP_INTERVAL (50 * NSEC_PER_USEC)

#define PAUSE_FIRST (50 * NSEC_PER_USEC)
/* A shorter pause is not worth a timer, and a longer one could pass for silence. */
#define PAUSE_MIN (10 * NSEC_PER_USEC)
#define PAUSE_MAX (4 * NSEC_PER_MSEC)

static unsigned int cost_order(const struct qp *qp)
{
	return MAX((unsigned int)qp->mtu_order, (unsigned int)COST_ORDER_MIN);
}

static uint32_t flight(const struct qp *qp)
{
	return qp->requester.psn - qp->requester.unacked_psn;
}

static void set_window(struct qp *qp, uint32_t window)
{
	uint32_t most = MAX(qp->link->window_bytes >> cost_order(qp), 1U);

	window = MIN(MAX(window, (uint32_t)CONGESTION_WINDOW_MIN), most);
	qp->requester.congestion.window = window;
	qp->header->send_window = window << qp->mtu_order;
}

static void charge(struct qp *qp, uint32_t bytes)
{
	struct congestion *congestion = &qp->requester.congestion;
	struct link *link = qp->link;

	link->flight_bytes = link->flight_bytes - congestion->charged + bytes;
	link->flight_qps = link->flight_qps - !!congestion->charged + !!bytes;
	congestion->charged = bytes;
}

void congestion_release(struct qp *qp)
{
	if (qp->requester.congestion.charged && qp->link)
		charge(qp, 0);
}

void congestion_start(struct qp *qp)
{
	congestion_release(qp);
	qp->requester.congestion = (struct congestion){
		.threshold = UINT32_MAX,
		.cut_psn = qp->requester.unacked_psn - 1,
	};
	qp->header->send_window = 0;
	if (qp_is_reliable(qp) && qp->link && qp->link->window_bytes)
		set_window(qp, CONGESTION_WINDOW_FIRST);
}

/* One packet is always allowed, so no QP depends on another's peer to get going. */
uint32_t congestion_limit(const struct qp *qp)
{
	const struct congestion *congestion = &qp->requester.congestion;
	const struct link *link = qp->link;
	uint64_t others = link->flight_bytes - congestion->charged;
	uint32_t left;
	uint32_t share;

	if (!others)
		return congestion->window;
	left = link->window_bytes - MIN(others, (uint64_t)link->window_bytes);
	share = link->window_bytes / (link->flight_qps + !congestion->charged);
	return MAX(MIN(MIN(left, share) >> cost_order(qp), congestion->window), 1U);
}

/* The limit can fall at any time, so the window closes only behind a request for an ACK. */
bool congestion_admits(const struct qp *qp, uint32_t limit, uint32_t count)
{
	return !flight(qp) || flight(qp) + count <= limit || qp->requester.congestion.unasked;
}

bool congestion_wants_ack(const struct qp *qp, uint32_t limit)
{
	return flight(qp) + 1 >= limit ||
	       qp->requester.congestion.unasked + 1 >= limit / ACKS_PER_WINDOW;
}

void congestion_sent(struct qp *qp, bool asked)
{
	struct congestion *congestion = &qp->requester.congestion;

	congestion->unasked = asked ? 0 : congestion->unasked + 1;
	congestion->in_use = flight(qp) > congestion->window / 2;
	charge(qp, flight(qp) << cost_order(qp));
}

void congestion_acknowledged(struct qp *qp, uint32_t count)
{
	struct congestion *congestion = &qp->requester.congestion;
	uint32_t window = congestion->window;

	charge(qp, flight(qp) << cost_order(qp));
	if ((int32_t)(qp->requester.unacked_psn - congestion->cut_psn) <= 0)
		return;
	/* It trails along, or else it would seem to lie ahead once the PSNs wrap. */
	congestion->cut_psn = qp->requester.unacked_psn - 1;
	if (!congestion->in_use)
		return;
	if (window < congestion->threshold) {
		set_window(qp, MIN(window + count, congestion->threshold));
		return;
	}
	congestion->growth += count;
	if (congestion->growth >= window) {
		congestion->growth = MIN(congestion->growth - window, window);
		set_window(qp, window + 1);
	}
}

static void cut(struct qp *qp)
{
	struct congestion *congestion = &qp->requester.congestion;

	set_window(qp, congestion->window / 2);
	congestion->threshold = congestion->window;
	congestion->growth = 0;
}

void congestion_went_back(struct qp *qp)
{
	qp->requester.congestion.unasked = 0;
	charge(qp, 0);
}

/* Going back starts a new round trip, so each loss from here on is news. */
void congestion_lost(struct qp *qp, bool timed_out)
{
	struct congestion *congestion = &qp->requester.congestion;

	if ((int32_t)(qp->requester.unacked_psn - congestion->cut_psn) >= 0)
		cut(qp);
	congestion->cut_psn = qp->requester.unacked_psn;
	if (timed_out)
		set_window(qp, CONGESTION_WINDOW_MIN);
}

static void back_off(struct qp *qp)
{
	struct congestion *congestion = &qp->requester.congestion;

	if (!congestion->window || (int32_t)(qp->requester.unacked_psn - congestion->cut_psn) <= 0)
		return;
	cut(qp);
	congestion->cut_psn = qp->requester.psn;
}

void congestion_notified(struct qp *qp)
{
	qp_count(qp, COUNTER_RP_CNP_HANDLED, 1);
	/* It does not say whether requests or answers were marked. */
	qp->responder.pace.complaint = true;
	if (qp_may_transmit(qp))
		back_off(qp);
}

static void notify_peer(struct qp *qp)
{
	const struct packet packet = {
		.opcode = OPCODE_CNP,
		.mtu_order = qp->mtu_order,
		.qpn = qp->attr.dest_qp_num,
	};
	uint64_t now = qp->engine->hooks->now();
	struct ring_space space;

	if (now < qp->responder.next_cnp_at || !link_reserve(qp->link, OPCODE_CNP, 0, &space))
		return;
	qp_transmit(qp, qp->link, &space, &packet);
	qp_count(qp, COUNTER_NP_CNP_SENT, 1);
	qp->responder.next_cnp_at = now + CNP_INTERVAL;
}

void congestion_marked(struct qp *qp, const struct packet *packet)
{
	unsigned int operation = packet->opcode & OP_MASK;

	qp_count(qp, COUNTER_NP_ECN_MARKED_ROCE_PACKETS, 1);
	if (!qp_is_reliable(qp) || !qp->link->window_bytes || operation == OP_ACKNOWLEDGE)
		return;
	notify_peer(qp);
	/* The pace of answers is set here, by asking for them. */
	if (operation_table[operation].traits & TRAIT_RESPONSE)
		back_off(qp);
}

bool pace_applies(const struct qp *qp, const struct answer *answer)
{
	return qp_is_windowed(qp) && answer->length > READ_PART_MAX;
}

static uint32_t next_pause(const struct pace *pace)
{
	uint64_t pause = pace->pause;

	if (pace->complaint)
		return MIN(MAX(2 * pause, PAUSE_FIRST), PAUSE_MAX);
	pause -= pause / PAUSE_DECAY;
	return pause < PAUSE_MIN ? 0 : pause;
}

bool pace_admits(struct qp *qp)
{
	struct pace *pace = &qp->responder.pace;

	if (pace->burst_bytes >= BURST_BYTES) {
		pace->pause = next_pause(pace);
		pace->burst_bytes = 0;
		pace->complaint = false;
		if (pace->pause)
			engine_start_timer(qp->engine, &pace->timer, pace->pause);
	}
	return !pace->timer.deadline;
}

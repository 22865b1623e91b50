/*
 * How much a reliable QP sends on a link that loses packets. Its window counts PSNs, so it covers
 * the responses to a read as well. It doubles each round trip at first, and later grows by one;
 * loss or a congestion mark halves it. The QPs of a link also share the link's window_bytes.
 */
#ifndef CLIENT_ENGINE_CONGESTION_H
#define CLIENT_ENGINE_CONGESTION_H

#include <stdbool.h>
#include <stdint.h>

#include "client/engine/timer.h"

struct answer;
struct packet;
struct qp;

enum {
	/* Enough for a lost packet to be followed by one that draws a NAK. */
	CONGESTION_WINDOW_MIN = 4,
	CONGESTION_WINDOW_FIRST = 16,
	/* The most that our requester asks for at once. It sets the pace of such answers itself. */
	READ_PART_MAX = 256 << 10,
};

struct congestion {
	/* 0 unless the QP is reliable and its link loses packets. */
	uint32_t window;
	/* Below this the window doubles. */
	uint32_t threshold;
	/* PSNs acknowledged towards the next step of one. */
	uint32_t growth;
	/* Packets before this one left before the window was last cut, and cannot cut it again. */
	uint32_t cut_psn;
	/* The QP's part of link->flight_bytes. */
	uint32_t charged;
	/* Packets since the last that asked for a response. */
	uint32_t unasked;
	/* A window that is not used proves nothing, and does not grow. */
	bool in_use;
};

/*
 * Another stack asks for a long read in one request, so no window limits the answer. It goes in
 * bursts instead, with a pause between them that complaints lengthen and their absence shortens.
 */
struct pace {
	/* Runs during a pause. */
	struct timer timer;
	/* In nanoseconds; 0 at full speed. */
	uint32_t pause;
	uint32_t burst_bytes;
	/* A CNP, or a duplicate of a long read, has come since the last burst ended. */
	bool complaint;
};

/* Call when the QP gets its link or its first PSN. */
void congestion_start(struct qp *qp);
/* The PSNs that may be in flight now; at least one. */
uint32_t congestion_limit(const struct qp *qp);
/* Whether a packet that uses so many PSNs may go next, and whether it is to ask for an ACK. */
bool congestion_admits(const struct qp *qp, uint32_t limit, uint32_t count);
bool congestion_wants_ack(const struct qp *qp, uint32_t limit);

void congestion_sent(struct qp *qp, bool asked);
void congestion_acknowledged(struct qp *qp, uint32_t count);
/* The requester has gone back to its oldest packet, for whatever reason. */
void congestion_went_back(struct qp *qp);
/* The reason was loss. */
void congestion_lost(struct qp *qp, bool timed_out);
/* Leaves the QP's share of the link to others, until it next sends or hears something. */
void congestion_release(struct qp *qp);

/* A packet has come with PACKET_CONGESTED. */
void congestion_marked(struct qp *qp, const struct packet *packet);
/* A CNP has come from the peer. */
void congestion_notified(struct qp *qp);

bool pace_applies(const struct qp *qp, const struct answer *answer);
/* Whether the next packet of such an answer may go now. If not, the pace's timer is running. */
bool pace_admits(struct qp *qp);

#endif

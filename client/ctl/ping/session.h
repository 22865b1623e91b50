/* What the two roles of ping work with. */
#ifndef CLIENT_CTL_PING_SESSION_H
#define CLIENT_CTL_PING_SESSION_H

#include "client/ctl/ping/report.h"

struct ping_session {
	struct ping_options options;
	struct endpoint endpoint;
	struct report report;
	struct summary summary;
	/* A buffer for each place in the WQ and the RQ. They outlive the endpoint. */
	uint8_t (*buffers)[PING_SIZE_MAX];
	struct refusal refusal;
};

enum {
	PING_BUFFERS = 2 * ENDPOINT_QUEUE_SIZE
};

/* Posts the buffer, whose index is the id. */
int ping_offer_buffer(struct ping_session *session, uint64_t index);

/*
 * Each finds the first ENDPOINT_QUEUE_SIZE buffers posted, and runs until its count is reached, a
 * signal comes or the output fails.
 */
int ping_probe(struct ping_session *session);
int ping_echo(struct ping_session *session);

#endif

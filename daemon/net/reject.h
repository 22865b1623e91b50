/* Tells the sender of an SRD request that its QP does not exist, which spares it a time-out. */
#ifndef DAEMON_NET_REJECT_H
#define DAEMON_NET_REJECT_H

#include "proto/relay.h"

struct device;

/* Starts as zero. */
struct reject_budget {
	/* When the frames looked at so far will have been paid for. */
	uint64_t paid_until;
};

/*
 * Answers a frame for a QP that the device lacks, if it is a sound SRD request from one other host.
 * The answer is no longer than the frame, and draws none itself. Over budget, nothing is sent.
 */
void reject_frame(struct device *device, struct reject_budget *budget,
		  const struct relay_header *header, char *frame, size_t size);

#endif

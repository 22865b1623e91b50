/*
 * How the daemon passes a context the frames that came to port 4791: on a SOCK_SEQPACKET socket
 * that only the daemon writes to. A message is this header, then one or more frames.
 */
#ifndef PROTO_RELAY_H
#define PROTO_RELAY_H

#include "proto/roce.h"

enum {
	/* The frames of one message, or of one datagram, have at most this many bytes in all. */
	BUNDLE_SIZE_MAX = 65535
};

/* What the IP and UDP headers said, which a context's own socket tells in control messages. */
struct relay_header {
	/* Its id is 0, a guess. */
	struct roce_envelope envelope;
	/* The size of each frame but the last, which may be smaller. */
	uint32_t frame_size;
	uint32_t flow_label;
	/* With the ECN bits. */
	uint8_t traffic_class;
	uint8_t hop_limit;
	uint8_t reserved[6];
};

/*
 * An efa context gets this many more UDP sockets, which only send. Routers choose among equal
 * routes by the source port, so each is a path.
 */
enum {
	WIRE_PATHS = 8
};

#endif

/*
 * RoCEv2: a packet as the payload of a UDP datagram, which is called a frame here.
 *
 * A frame is its transport headers, the payload, a pad to four bytes, and the ICRC. The payload is
 * that of struct packet, with two differences: a datagram's has no GRH ahead of it, and an atomic's
 * operands, which end its headers, are turned to and from network order where they lie. SRD's
 * header is the start of its payload.
 */
#ifndef PROTO_ROCE_H
#define PROTO_ROCE_H

#include <stddef.h>

#include "proto/packet.h"

enum {
	ROCE_PORT = 4791,
	/* What a frame can have beside an MTU of data. The longest headers are SRD's. */
	ROCE_HEADERS_MAX = 60,
	ROCE_TRAILER_MAX = 7,
	/* With the largest MTU. */
	ROCE_FRAME_MAX = ROCE_HEADERS_MAX + 4096 + ROCE_TRAILER_MAX,
	/* Every frame starts with the one and ends with the other. */
	ROCE_BTH_SIZE = 12,
	ROCE_ICRC_SIZE = 4,
	/* A congestion notification, which has only a QPN. */
	OPCODE_CNP = 0x81,
};

/* What the ICRC covers of the IP and UDP headers. IPv4 addresses are mapped into IPv6. */
struct roce_envelope {
	union ibv_gid source;
	union ibv_gid destination;
	uint16_t source_port;
	/* Of IPv4 alone. */
	uint16_t id;
};

enum roce_verdict {
	ROCE_GOOD,
	/* Cut short, too long, or with an unknown version or opcode. */
	ROCE_MALFORMED,
	ROCE_BAD_ICRC,
	ROCE_BAD_PKEY,
};

/* Where the payload starts in a frame with that opcode, which must be a known one. */
size_t roce_payload_offset(uint8_t opcode);
size_t roce_frame_size(const struct packet *packet);

/* Writes the rest of a frame around its payload, which is in place. */
void roce_encode(char *frame, const struct packet *packet, const struct roce_envelope *envelope);
/* The same with a payload that is elsewhere, which costs less than copying it first. */
void roce_encode_from(char *frame, const struct packet *packet, const char *payload,
		      const struct roce_envelope *envelope);

/*
 * Checks and reads a frame. A socket hides the IPv4 id, so envelope->id is a guess, which is put
 * right if another id fits the ICRC. The packet's mtu_order is left 0.
 */
enum roce_verdict roce_decode(char *frame, size_t size, struct roce_envelope *envelope,
			      struct packet *ret_packet, char **ret_payload);

#endif

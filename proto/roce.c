#include "proto/roce.h"

#include <endian.h>
#include <string.h>

#include "proto/icrc.h"
#include "proto/srd.h"

_Static_assert(ROCE_BTH_SIZE + SRD_HEADER_MAX <= ROCE_HEADERS_MAX, "an SRD write fits a frame");

/* What follows the BTH, in the order of the wire. */
enum header {
	XRCETH = 1 << 0,
	DETH = 1 << 1,
	FETH = 1 << 2,
	RETH = 1 << 3,
	/* Up to its operands, which are the payload. */
	ATOMIC_ETH = 1 << 4,
	AETH = 1 << 5,
	ATOMIC_ACK_ETH = 1 << 6,
	IMMDT = 1 << 7,
	IETH = 1 << 8,
	CNP_RESERVED = 1 << 9,
};

/* By the number of the header's bit. */
static const uint8_t header_sizes[] = { 4, 8, 4, 16, 12, 4, 8, 4, 4, 16 };

/* Beside these, every datagram has a DETH and every XRC request an XRCETH. */
static const uint16_t operation_headers[OP_MASK + 1] = {
	[OP_SEND_LAST_IMMEDIATE] = IMMDT, [OP_SEND_ONLY_IMMEDIATE] = IMMDT,
	[OP_WRITE_FIRST] = RETH,	  [OP_WRITE_LAST_IMMEDIATE] = IMMDT,
	[OP_WRITE_ONLY] = RETH,		  [OP_WRITE_ONLY_IMMEDIATE] = RETH | IMMDT,
	[OP_READ_REQUEST] = RETH,	  [OP_READ_RESPONSE_FIRST] = AETH,
	[OP_READ_RESPONSE_LAST] = AETH,	  [OP_READ_RESPONSE_ONLY] = AETH,
	[OP_ACKNOWLEDGE] = AETH,	  [OP_ATOMIC_ACKNOWLEDGE] = AETH | ATOMIC_ACK_ETH,
	[OP_COMPARE_SWAP] = ATOMIC_ETH,	  [OP_FETCH_ADD] = ATOMIC_ETH,
	[OP_SEND_LAST_INVALIDATE] = IETH, [OP_SEND_ONLY_INVALIDATE] = IETH,
	[OP_FLUSH] = FETH | RETH,	  [OP_ATOMIC_WRITE] = RETH,
};

/* The BTH and the AETH are words that have a byte above 24 bits. */
enum {
	TOP_SHIFT = 24,
	LOW_MASK = (1 << TOP_SHIFT) - 1,

	/* In the BTH's first word, below the opcode. */
	BTH_SOLICITED = 1 << 23,
	BTH_PAD_SHIFT = 20,
	BTH_PAD_MASK = 3,
	BTH_VERSION = 0xf << 16,
	/* A P_Key less its bit for full membership, which ours has, so that a peer needs none. */
	BTH_PARTITION = 0x7fff,
	/* In the byte above the QPN. */
	BTH_BECN = 0x40,
	/* In the byte above the PSN. */
	BTH_ACK_REQUEST = 0x80,
};

static bool is_known(uint8_t opcode)
{
	return opcode == OPCODE_CNP ||
	       operation_table[opcode & OP_MASK].services & SERVICE_BIT(opcode & SERVICE_MASK) ||
	       srd_header_size(opcode);
}

/* The bytes of header that the payload starts with. */
static uint32_t payload_min(uint8_t opcode)
{
	return opcode_is_srd(opcode) ? srd_header_size(opcode)
				     : operation_table[opcode & OP_MASK].header_length;
}

static unsigned int headers_of(uint8_t opcode)
{
	unsigned int service = opcode & SERVICE_MASK;
	unsigned int headers = operation_headers[opcode & OP_MASK];

	if (opcode == OPCODE_CNP)
		return CNP_RESERVED;
	if (service == SERVICE_SRD)
		return 0;
	if (service == SERVICE_UD)
		return DETH | headers;
	if (service == SERVICE_XRC && !(operation_table[opcode & OP_MASK].traits & TRAIT_RESPONSE))
		return XRCETH | headers;
	return headers;
}

size_t roce_payload_offset(uint8_t opcode)
{
	size_t offset = ROCE_BTH_SIZE;

	for (unsigned int headers = headers_of(opcode); headers; headers &= headers - 1)
		offset += header_sizes[__builtin_ctz(headers)];
	return offset;
}

static uint32_t pad_for(uint32_t length)
{
	return -length & BTH_PAD_MASK;
}

size_t roce_frame_size(const struct packet *packet)
{
	return roce_payload_offset(packet->opcode) + packet->length + pad_for(packet->length) +
	       ROCE_ICRC_SIZE;
}

/* These four move a cursor over a field in network order. */
static void put32(char **at, uint32_t value)
{
	value = htobe32(value);
	*at = mempcpy(*at, &value, sizeof(value));
}

static void put64(char **at, uint64_t value)
{
	value = htobe64(value);
	*at = mempcpy(*at, &value, sizeof(value));
}

static uint32_t get32(char **at)
{
	uint32_t value;

	memcpy(&value, *at, sizeof(value));
	*at += sizeof(value);
	return be32toh(value);
}

static uint64_t get64(char **at)
{
	uint64_t high = get32(at);

	return high << 32 | get32(at);
}

static uint32_t word(uint8_t top, uint32_t low)
{
	return (uint32_t)top << TOP_SHIFT | (low & LOW_MASK);
}

/* The same exchange turns them to network order and back. */
static void turn_operands(char *payload)
{
	struct atomic_operands operands;

	memcpy(&operands, payload, sizeof(operands));
	put64(&payload, operands.swap_add);
	put64(&payload, operands.compare);
}

static void put_bth(char **at, const struct packet *packet)
{
	uint32_t solicited = packet->flags & PACKET_SOLICITED ? BTH_SOLICITED : 0;

	put32(at, word(packet->opcode,
		       solicited | pad_for(packet->length) << BTH_PAD_SHIFT | DEVICE_PKEY));
	put32(at, word(packet->opcode == OPCODE_CNP ? BTH_BECN : 0, packet->qpn));
	put32(at, word(packet->flags & PACKET_ACK_REQUEST ? BTH_ACK_REQUEST : 0, packet->psn));
}

static void put_headers(char **at, const struct packet *packet, unsigned int headers)
{
	if (headers & XRCETH)
		put32(at, word(0, packet->srqn));
	if (headers & DETH) {
		put32(at, packet->datagram.qkey);
		put32(at, word(0, packet->datagram.source_qpn));
	}
	if (headers & FETH)
		put32(at, packet->immediate);
	if (headers & (RETH | ATOMIC_ETH)) {
		put64(at, packet->remote.address);
		put32(at, packet->remote.key);
	}
	if (headers & RETH)
		put32(at, packet->remote.length);
	if (headers & AETH)
		put32(at, word(packet->syndrome, packet->msn));
	if (headers & ATOMIC_ACK_ETH)
		put64(at, packet->original);
	if (headers & IMMDT)
		put32(at, be32toh(packet->immediate));
	if (headers & IETH)
		put32(at, packet->immediate);
	if (headers & CNP_RESERVED) {
		put64(at, 0);
		put64(at, 0);
	}
}

static void get_headers(char **at, struct packet *packet, unsigned int headers)
{
	if (headers & XRCETH)
		packet->srqn = get32(at) & LOW_MASK;
	if (headers & DETH) {
		packet->datagram.qkey = get32(at);
		packet->datagram.source_qpn = get32(at) & LOW_MASK;
	}
	if (headers & FETH)
		packet->immediate = get32(at);
	if (headers & (RETH | ATOMIC_ETH)) {
		packet->remote.address = get64(at);
		packet->remote.key = get32(at);
		packet->remote.length = headers & RETH ? get32(at) : ATOMIC_SIZE;
	}
	if (headers & AETH) {
		uint32_t aeth = get32(at);

		packet->syndrome = aeth >> TOP_SHIFT;
		packet->msn = aeth & LOW_MASK;
	} else if ((packet->opcode & OP_MASK) == OP_READ_RESPONSE_MIDDLE) {
		packet->syndrome = SYNDROME_ACK;
	}
	if (headers & ATOMIC_ACK_ETH)
		packet->original = get64(at);
	if (headers & IMMDT)
		packet->immediate = htobe32(get32(at));
	if (headers & IETH)
		packet->immediate = get32(at);
}

void roce_encode(char *frame, const struct packet *packet, const struct roce_envelope *envelope)
{
	unsigned int headers = headers_of(packet->opcode);
	char *at = frame;
	uint32_t icrc;

	put_bth(&at, packet);
	put_headers(&at, packet, headers);
	if (headers & ATOMIC_ETH)
		turn_operands(at);
	at += packet->length;
	for (uint32_t pad = pad_for(packet->length); pad; pad--)
		*at++ = 0;
	icrc = htole32(icrc_compute(frame, at - frame, envelope));
	memcpy(at, &icrc, sizeof(icrc));
}

void roce_encode_from(char *frame, const struct packet *packet, const char *payload,
		      const struct roce_envelope *envelope)
{
	unsigned int headers = headers_of(packet->opcode);
	char *at = frame;
	uint32_t icrc;

	if (pad_for(packet->length) || headers & ATOMIC_ETH) {
		memcpy(frame + roce_payload_offset(packet->opcode), payload, packet->length);
		roce_encode(frame, packet, envelope);
		return;
	}
	put_bth(&at, packet);
	put_headers(&at, packet, headers);
	icrc = htole32(icrc_copy(frame, at - frame, payload, packet->length, envelope));
	memcpy(at + packet->length, &icrc, sizeof(icrc));
}

enum roce_verdict roce_decode(char *frame, size_t size, struct roce_envelope *envelope,
			      struct packet *ret_packet, char **ret_payload)
{
	uint32_t first, qpn, psn, icrc;
	size_t offset, overhead;
	char *at = frame;
	uint8_t opcode;

	if (size < ROCE_BTH_SIZE + ROCE_ICRC_SIZE || size > ROCE_FRAME_MAX || pad_for(size))
		return ROCE_MALFORMED;
	first = get32(&at);
	opcode = first >> TOP_SHIFT;
	if (first & BTH_VERSION || !is_known(opcode))
		return ROCE_MALFORMED;
	offset = roce_payload_offset(opcode);
	overhead = offset + (first >> BTH_PAD_SHIFT & BTH_PAD_MASK) + ROCE_ICRC_SIZE;
	if (size < overhead + payload_min(opcode))
		return ROCE_MALFORMED;

	memcpy(&icrc, frame + size - ROCE_ICRC_SIZE, sizeof(icrc));
	if (!icrc_verify(frame, size - ROCE_ICRC_SIZE, envelope, le32toh(icrc)))
		return ROCE_BAD_ICRC;
	if ((first ^ DEVICE_PKEY) & BTH_PARTITION)
		return ROCE_BAD_PKEY;

	qpn = get32(&at);
	psn = get32(&at);
	*ret_packet = (struct packet){
		.opcode = opcode,
		.flags = (first & BTH_SOLICITED ? PACKET_SOLICITED : 0) |
			 (psn >> TOP_SHIFT & BTH_ACK_REQUEST ? PACKET_ACK_REQUEST : 0),
		.qpn = qpn & LOW_MASK,
		.psn = psn & LOW_MASK,
		.length = size - overhead,
	};
	get_headers(&at, ret_packet, headers_of(opcode));
	if (headers_of(opcode) & ATOMIC_ETH)
		turn_operands(frame + offset);
	*ret_payload = frame + offset;
	return ROCE_GOOD;
}

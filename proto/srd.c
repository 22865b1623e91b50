#include "proto/srd.h"

#include <endian.h>

/* As it travels, in network order. Shorter headers are its first bytes. */
struct __attribute__((packed)) header_bytes {
	uint32_t verdict_and_qpn;
	uint8_t path;
	uint8_t ack_path;
	uint8_t attempt;
	uint8_t flags;
	uint32_t stream;
	uint32_t token;
	uint32_t base;
	uint32_t qkey;
	uint32_t immediate;
	uint64_t address;
	uint32_t key;
	uint32_t length;
	uint32_t offset;
};

_Static_assert(offsetof(struct header_bytes, qkey) == SRD_RESPONSE_HEADER_SIZE &&
		       offsetof(struct header_bytes, address) == SRD_SEND_HEADER_SIZE &&
		       sizeof(struct header_bytes) == SRD_HEADER_MAX,
	       "the three sizes of header");

enum {
	VERDICT_SHIFT = 24
};

static const struct {
	uint8_t header_size;
	bool request;
} operations[OP_MASK + 1] = {
	[SRD_SEND & OP_MASK] = { SRD_SEND_HEADER_SIZE, true },
	[SRD_SEND_IMMEDIATE & OP_MASK] = { SRD_SEND_HEADER_SIZE, true },
	[SRD_WRITE & OP_MASK] = { SRD_HEADER_MAX, true },
	[SRD_WRITE_IMMEDIATE & OP_MASK] = { SRD_HEADER_MAX, true },
	[SRD_READ & OP_MASK] = { SRD_HEADER_MAX, true },
	[SRD_OPEN & OP_MASK] = { SRD_RESPONSE_HEADER_SIZE, true },
	[SRD_READ_RESPONSE & OP_MASK] = { SRD_RESPONSE_HEADER_SIZE, false },
	[SRD_ACK & OP_MASK] = { SRD_RESPONSE_HEADER_SIZE, false },
	[SRD_ACCEPT & OP_MASK] = { SRD_RESPONSE_HEADER_SIZE, false },
	[SRD_REJECT & OP_MASK] = { SRD_RESPONSE_HEADER_SIZE, false },
};

uint32_t srd_header_size(uint8_t opcode)
{
	return opcode_is_srd(opcode) ? operations[opcode & OP_MASK].header_size : 0;
}

bool srd_is_request(uint8_t opcode)
{
	return opcode_is_srd(opcode) && operations[opcode & OP_MASK].request;
}

void srd_header_write(char *to, uint8_t opcode, const struct srd_header *header)
{
	const struct header_bytes bytes = {
		.verdict_and_qpn = htobe32((uint32_t)header->verdict << VERDICT_SHIFT |
					   (header->source_qpn & QPN_MASK)),
		.path = header->path,
		.ack_path = header->ack_path,
		.attempt = header->attempt,
		.flags = header->flags,
		.stream = htobe32(header->stream),
		.token = htobe32(header->token),
		.base = htobe32(header->base),
		.qkey = htobe32(header->qkey),
		.immediate = htobe32(header->immediate),
		.address = htobe64(header->address),
		.key = htobe32(header->key),
		.length = htobe32(header->length),
		.offset = htobe32(header->offset),
	};

	memcpy(to, &bytes, srd_header_size(opcode));
}

void srd_header_read(const char *from, uint8_t opcode, struct srd_header *ret_header)
{
	struct header_bytes bytes = { 0 };

	memcpy(&bytes, from, srd_header_size(opcode));
	*ret_header = (struct srd_header){
		.source_qpn = be32toh(bytes.verdict_and_qpn) & QPN_MASK,
		.verdict = be32toh(bytes.verdict_and_qpn) >> VERDICT_SHIFT,
		.path = bytes.path,
		.ack_path = bytes.ack_path,
		.attempt = bytes.attempt,
		.flags = bytes.flags,
		.stream = be32toh(bytes.stream),
		.token = be32toh(bytes.token),
		.base = be32toh(bytes.base),
		.qkey = be32toh(bytes.qkey),
		.immediate = be32toh(bytes.immediate),
		.address = be64toh(bytes.address),
		.key = be32toh(bytes.key),
		.length = be32toh(bytes.length),
		.offset = be32toh(bytes.offset),
	};
}

struct packet srd_reject(const struct packet *request, const struct srd_header *header,
			 enum srd_verdict verdict, char *ret_payload)
{
	struct srd_header reply = *header;

	reply.source_qpn = request->qpn;
	reply.verdict = verdict;
	reply.flags = 0;
	srd_header_write(ret_payload, SRD_REJECT, &reply);
	return (struct packet){
		.opcode = SRD_REJECT,
		.qpn = header->source_qpn,
		.psn = request->psn,
		.length = SRD_RESPONSE_HEADER_SIZE,
		.path = header->ack_path,
	};
}

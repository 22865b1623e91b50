#include "proto/mad.h"

#include <errno.h>
#include <string.h>

#include "common/util.h"

enum {
	HEADER_SIZE = 24,
	ATTRIBUTE_OFFSET = 16,
	FIRST_ATTRIBUTE = 0x10,

	IP_HEADER_VERSION = 0,
	IP_VERSION_OFFSET = 1,
	IP_PORT_OFFSET = 2,
	IP_SOURCE_OFFSET = 4,
	IP_DESTINATION_OFFSET = 20,
};

/* Base version 1, the connection management class, class version 2, the method Send. */
static const uint8_t signature[] = { 1, 7, 2, 3 };

/* Where a member of struct mad goes. A list of these ends with a width of 0. */
struct mad_field {
	uint16_t member;
	uint8_t member_size;
	/* For a member that is sent in pieces: its bits below this piece. */
	uint8_t shift;
	/* In bits, from the most significant of the first byte. */
	uint16_t start;
	uint8_t width;
};

#define PIECE(name, byte, bit, bits, below)                                                        \
	{                                                                                          \
		offsetof(struct mad, name), sizeof(((struct mad *)0)->name), below,                \
			(byte)*8 + (bit), bits                                                     \
	}
#define FIELD(name, byte, bit, bits) PIECE(name, byte, bit, bits, 0)
#define COMM_IDS FIELD(local_comm_id, 0, 0, 32), FIELD(remote_comm_id, 4, 0, 32)
#define FIELDS(...) ((const struct mad_field[]){ __VA_ARGS__, { 0 } })

static const struct mad_field header_fields[] = {
	FIELD(transaction, 8, 0, 64),
	/* The attribute modifier. */
	FIELD(ece_options, 20, 0, 32),
	{ 0 },
};

/* Bytes count from the end of the header. Private data fills the end of each message. */
/* clang-format off */
static const struct {
	const char *name;
	size_t private_size;
	const struct mad_field *fields;
} layouts[MAD_KIND_COUNT] = {
	[MAD_REQ] = { "REQ", 92, FIELDS(
		FIELD(local_comm_id, 0, 0, 32),
		FIELD(ece_vendor, 5, 0, 24),
		FIELD(service_id, 8, 0, 64),
		FIELD(guid, 16, 0, 64),
		FIELD(qkey, 28, 0, 32),
		FIELD(qpn, 32, 0, 24),
		FIELD(responder_resources, 35, 0, 8),
		FIELD(initiator_depth, 39, 0, 8),
		FIELD(remote_response_time, 43, 0, 5),
		FIELD(transport, 43, 5, 2),
		FIELD(flow_control, 43, 7, 1),
		FIELD(psn, 44, 0, 24),
		FIELD(local_response_time, 47, 0, 5),
		FIELD(retry_count, 47, 5, 3),
		FIELD(pkey, 48, 0, 16),
		FIELD(mtu, 50, 0, 4),
		FIELD(rnr_retry_count, 50, 5, 3),
		FIELD(max_retries, 51, 0, 4),
		FIELD(srq, 51, 4, 1),
		FIELD(extended_transport, 51, 5, 3),
		FIELD(local_lid, 52, 0, 16),
		FIELD(remote_lid, 54, 0, 16),
		FIELD(local_gid, 56, 0, 128),
		FIELD(remote_gid, 72, 0, 128),
		FIELD(flow_label, 88, 0, 20),
		FIELD(packet_rate, 91, 2, 6),
		FIELD(traffic_class, 92, 0, 8),
		FIELD(hop_limit, 93, 0, 8),
		FIELD(service_level, 94, 0, 4),
		FIELD(subnet_local, 94, 4, 1),
		FIELD(ack_timeout, 95, 0, 5)) },
	[MAD_MRA] = { "MRA", 222, FIELDS(
		COMM_IDS,
		FIELD(subject, 8, 0, 2),
		FIELD(service_time, 9, 0, 5)) },
	[MAD_REJ] = { "REJ", 148, FIELDS(
		COMM_IDS,
		FIELD(subject, 8, 0, 2),
		FIELD(information_size, 9, 0, 7),
		FIELD(reason, 10, 0, 16),
		FIELD(guid, 12, 0, 64)) },
	[MAD_REP] = { "REP", 196, FIELDS(
		COMM_IDS,
		FIELD(qkey, 8, 0, 32),
		FIELD(qpn, 12, 0, 24),
		PIECE(ece_vendor, 15, 0, 8, 16),
		FIELD(eecn, 16, 0, 24),
		PIECE(ece_vendor, 19, 0, 8, 8),
		FIELD(psn, 20, 0, 24),
		PIECE(ece_vendor, 23, 0, 8, 0),
		FIELD(responder_resources, 24, 0, 8),
		FIELD(initiator_depth, 25, 0, 8),
		FIELD(target_ack_delay, 26, 0, 5),
		FIELD(failover, 26, 5, 2),
		FIELD(flow_control, 26, 7, 1),
		FIELD(rnr_retry_count, 27, 0, 3),
		FIELD(srq, 27, 3, 1),
		FIELD(guid, 28, 0, 64)) },
	[MAD_RTU] = { "RTU", 224, FIELDS(COMM_IDS) },
	[MAD_DREQ] = { "DREQ", 220, FIELDS(
		COMM_IDS,
		FIELD(qpn, 8, 0, 24)) },
	[MAD_DREP] = { "DREP", 224, FIELDS(COMM_IDS) },
	[MAD_SIDR_REQ] = { "SIDR_REQ", 216, FIELDS(
		FIELD(local_comm_id, 0, 0, 32),
		FIELD(pkey, 4, 0, 16),
		FIELD(service_id, 8, 0, 64)) },
	[MAD_SIDR_REP] = { "SIDR_REP", 136, FIELDS(
		FIELD(remote_comm_id, 0, 0, 32),
		FIELD(reason, 4, 0, 8),
		PIECE(ece_vendor, 6, 0, 16, 8),
		FIELD(qpn, 8, 0, 24),
		PIECE(ece_vendor, 11, 0, 8, 0),
		FIELD(service_id, 12, 0, 64),
		FIELD(qkey, 20, 0, 32)) },
};
/* clang-format on */

const char *mad_name(enum mad_kind kind)
{
	return layouts[kind].name;
}

size_t mad_private_size(enum mad_kind kind)
{
	return layouts[kind].private_size;
}

static uint64_t load(const void *member, size_t size)
{
	switch (size) {
	case sizeof(uint8_t):
		return *(const uint8_t *)member;
	case sizeof(uint16_t):
		return *(const uint16_t *)member;
	case sizeof(uint32_t):
		return *(const uint32_t *)member;
	default:
		return *(const uint64_t *)member;
	}
}

static void store(void *member, size_t size, uint64_t value)
{
	switch (size) {
	case sizeof(uint8_t):
		*(uint8_t *)member = value;
		break;
	case sizeof(uint16_t):
		*(uint16_t *)member = value;
		break;
	case sizeof(uint32_t):
		*(uint32_t *)member = value;
		break;
	default:
		*(uint64_t *)member = value;
	}
}

/* The bits must be clear. */
static void put_bits(uint8_t *bytes, unsigned int start, unsigned int width, uint64_t value)
{
	for (unsigned int bit = start + width; bit-- > start; value >>= 1)
		bytes[bit / 8] |= (value & 1) << (7 - bit % 8);
}

static uint64_t get_bits(const uint8_t *bytes, unsigned int start, unsigned int width)
{
	uint64_t value = 0;

	for (unsigned int bit = start; bit < start + width; bit++)
		value = value << 1 | (bytes[bit / 8] >> (7 - bit % 8) & 1);
	return value;
}

static void encode_fields(const struct mad *mad, const struct mad_field *field, uint8_t *bytes)
{
	for (; field->width; field++) {
		const void *member = (const char *)mad + field->member;

		if (field->member_size > sizeof(uint64_t))
			memcpy(bytes + field->start / 8, member, field->member_size);
		else
			put_bits(bytes, field->start, field->width,
				 load(member, field->member_size) >> field->shift);
	}
}

static void decode_fields(const uint8_t *bytes, const struct mad_field *field, struct mad *mad)
{
	for (; field->width; field++) {
		void *member = (char *)mad + field->member;

		if (field->member_size > sizeof(uint64_t))
			memcpy(member, bytes + field->start / 8, field->member_size);
		else
			store(member, field->member_size,
			      load(member, field->member_size) |
				      get_bits(bytes, field->start, field->width) << field->shift);
	}
}

void mad_encode(const struct mad *mad, uint8_t ret_bytes[MAD_SIZE])
{
	size_t private_size = mad_private_size(mad->kind);

	memset(ret_bytes, 0, MAD_SIZE);
	memcpy(ret_bytes, signature, sizeof(signature));
	put_bits(ret_bytes + ATTRIBUTE_OFFSET, 0, 16, FIRST_ATTRIBUTE + mad->kind);
	encode_fields(mad, header_fields, ret_bytes);
	encode_fields(mad, layouts[mad->kind].fields, ret_bytes + HEADER_SIZE);
	memcpy(ret_bytes + MAD_SIZE - private_size, mad->private_data, private_size);
}

int mad_decode(const void *bytes, size_t size, struct mad *ret_mad)
{
	const uint8_t *start = bytes;
	uint64_t kind;

	if (size != MAD_SIZE || memcmp(start, signature, sizeof(signature)) != 0)
		return -EBADMSG;
	kind = get_bits(start + ATTRIBUTE_OFFSET, 0, 16) - FIRST_ATTRIBUTE;
	if (kind >= MAD_KIND_COUNT)
		return -EBADMSG;
	memset(ret_mad, 0, sizeof(*ret_mad));
	ret_mad->kind = kind;
	decode_fields(start, header_fields, ret_mad);
	decode_fields(start + HEADER_SIZE, layouts[kind].fields, ret_mad);
	memcpy(ret_mad->private_data, start + MAD_SIZE - mad_private_size(kind),
	       mad_private_size(kind));
	return 0;
}

/* An IPv4 address has zeros before it here, where its mapped form has a prefix. */
static void put_address(uint8_t *bytes, sa_family_t family, struct in6_addr address)
{
	if (family == AF_INET)
		address.s6_addr32[2] = 0;
	memcpy(bytes, &address, sizeof(address));
}

static struct in6_addr get_address(const uint8_t *bytes, sa_family_t family)
{
	struct in6_addr address;

	memcpy(&address, bytes, sizeof(address));
	if (family == AF_INET6)
		return address;
	return (struct in6_addr){ .s6_addr32 = { 0, 0, htonl(0xffff), address.s6_addr32[3] } };
}

void mad_put_ip_header(struct mad *mad, const struct mad_ip_header *header)
{
	uint8_t *bytes = mad->private_data;

	memset(bytes, 0, MAD_IP_HEADER_SIZE);
	bytes[0] = IP_HEADER_VERSION;
	put_bits(bytes + IP_VERSION_OFFSET, 0, 4, header->family == AF_INET ? 4 : 6);
	put_bits(bytes + IP_PORT_OFFSET, 0, 16, header->source_port);
	put_address(bytes + IP_SOURCE_OFFSET, header->family, header->source);
	put_address(bytes + IP_DESTINATION_OFFSET, header->family, header->destination);
}

int mad_get_ip_header(const struct mad *mad, struct mad_ip_header *ret_header)
{
	const uint8_t *bytes = mad->private_data;
	uint64_t ip_version = get_bits(bytes + IP_VERSION_OFFSET, 0, 4);
	sa_family_t family = ip_version == 4 ? AF_INET : AF_INET6;

	if (bytes[0] != IP_HEADER_VERSION || (ip_version != 4 && ip_version != 6))
		return -EBADMSG;
	*ret_header = (struct mad_ip_header){
		.family = family,
		.source_port = get_bits(bytes + IP_PORT_OFFSET, 0, 16),
		.source = get_address(bytes + IP_SOURCE_OFFSET, family),
		.destination = get_address(bytes + IP_DESTINATION_OFFSET, family),
	};
	return 0;
}

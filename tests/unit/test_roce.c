/* RoCEv2 frames and their ICRC. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "common/util.h"
#include "proto/crc.h"
#include "proto/icrc.h"
#include "proto/srd.h"
#include "tests/unit/seeded.h"

enum {
	MTU = 4096,
	/* 25 of RC and as many of XRC, 12 of UC, 2 of UD, 10 of SRD, and the CNP. */
	KNOWN_OPCODES = 75,
	/* The byte of the BTH that the ICRC leaves out. */
	CONGESTION_BYTE = 4,
};

struct frame {
	char bytes[ROCE_FRAME_MAX + 4];
	size_t size;
};

static struct roce_envelope envelope_between(const char *source, const char *destination)
{
	struct roce_envelope envelope = { .source_port = 49152 };

	assert_int_equal(inet_pton(AF_INET6, source, &envelope.source), 1);
	assert_int_equal(inet_pton(AF_INET6, destination, &envelope.destination), 1);
	return envelope;
}

static struct roce_envelope ipv4(void)
{
	return envelope_between("::ffff:192.0.2.1", "::ffff:192.0.2.2");
}

static struct roce_envelope ipv6(void)
{
	return envelope_between("2001:db8::1", "2001:db8::2");
}

static struct frame from_hex(const char *hex)
{
	struct frame frame = { .size = 0 };

	for (; *hex; hex += 2) {
		hex += *hex == ' ';
		frame.bytes[frame.size++] = (char)strtoul((char[]){ hex[0], hex[1], 0 }, NULL, 16);
	}
	return frame;
}

static struct frame encoded(const struct packet *packet, const void *payload,
			    struct roce_envelope envelope)
{
	struct frame frame = { .size = roce_frame_size(packet) };
	char other[sizeof(frame.bytes)];

	memset(frame.bytes, 0xa5, sizeof(frame.bytes));
	memcpy(frame.bytes + roce_payload_offset(packet->opcode), payload, packet->length);
	roce_encode(frame.bytes, packet, &envelope);
	assert_int_equal((uint8_t)frame.bytes[frame.size], 0xa5);
	/* Either way of encoding gives the same frame. */
	memset(other, 0xa5, sizeof(other));
	roce_encode_from(other, packet, payload, &envelope);
	assert_memory_equal(other, frame.bytes, frame.size + 1);
	return frame;
}

/* From the end of an allocation, so that a sanitizer sees any read beyond the size. */
static enum roce_verdict verdict_on(const struct frame *frame, size_t size,
				    struct roce_envelope envelope)
{
	char *room = malloc(size + 1), *payload = NULL;
	enum roce_verdict verdict;
	struct packet packet;

	assert_non_null(room);
	memcpy(room + 1, frame->bytes, size);
	verdict = roce_decode(room + 1, size, &envelope, &packet, &payload);
	if (verdict != ROCE_GOOD) {
		assert_null(payload);
		assert_memory_equal(room + 1, frame->bytes, size);
	}
	free(room);
	return verdict;
}

/* As a sender would that meant the frame as it now is. */
static enum roce_verdict verdict_with_right_icrc(struct frame frame)
{
	const struct roce_envelope envelope = ipv6();
	size_t covered = frame.size - ROCE_ICRC_SIZE;
	uint32_t icrc = htole32(icrc_compute(frame.bytes, covered, &envelope));

	memcpy(frame.bytes + covered, &icrc, sizeof(icrc));
	return verdict_on(&frame, frame.size, envelope);
}

/* The ICRCs of this frame were worked out from the specification's rule, with zlib. */
#define PING "0400ffff 00000011 80000001 70696e67"

static void test_known_icrcs(void **state)
{
	const struct packet packet = { .opcode = SERVICE_RC | OP_SEND_ONLY,
				       .flags = PACKET_ACK_REQUEST,
				       .qpn = 0x11,
				       .psn = 1,
				       .length = 4 };
	struct frame frame = encoded(&packet, "ping", ipv4());
	struct frame expected = from_hex(PING "0b752629");

	(void)state;
	assert_int_equal(frame.size, expected.size);
	assert_memory_equal(frame.bytes, expected.bytes, expected.size);
	frame = encoded(&packet, "ping", ipv6());
	expected = from_hex(PING "ff7a11c4");
	assert_memory_equal(frame.bytes, expected.bytes, expected.size);
}

static void test_df_may_be_clear_but_no_other_flag_set(void **state)
{
	const struct frame more_fragments = from_hex(PING "af49a2c5");
	struct frame no_flags = from_hex(PING "34a9b675");
	struct roce_envelope envelope = ipv4();
	struct packet packet;
	char *payload;

	(void)state;
	assert_int_equal(roce_decode(no_flags.bytes, no_flags.size, &envelope, &packet, &payload),
			 ROCE_GOOD);
	assert_int_equal(envelope.id, 0xbeef);
	assert_int_equal(verdict_on(&more_fragments, more_fragments.size, ipv4()), ROCE_BAD_ICRC);
}

/* A round trip cannot show a header in the wrong place, and the captures have none of these. */
static void test_headers_lie_as_specified(void **state)
{
	const struct atomic_operands operands = { 0x1112131415161718, 0x2122232425262728 };
	const struct {
		uint8_t opcode;
		uint32_t length;
		const char *hex;
	} cases[] = {
		{ SERVICE_RC | OP_SEND_ONLY_INVALIDATE, 0, "1700ffff 00000011 00000022 01020304" },
		{ SERVICE_XRC | OP_SEND_MIDDLE, 0, "a100ffff 00000011 00000022 00000033" },
		{ SERVICE_XRC | OP_FLUSH, 0,
		  "bc00ffff 00000011 00000022 00000033 01020304 a1a2a3a4a5a6a7a8 b1b2b3b4 00000008" },
		{ SERVICE_RC | OP_ATOMIC_WRITE, 0,
		  "1d00ffff 00000011 00000022 a1a2a3a4a5a6a7a8 b1b2b3b4 00000008" },
		{ SERVICE_XRC | OP_COMPARE_SWAP, sizeof(operands),
		  "b300ffff 00000011 00000022 00000033 a1a2a3a4a5a6a7a8 b1b2b3b4 "
		  "1112131415161718 2122232425262728" },
		{ SERVICE_XRC | OP_WRITE_ONLY_IMMEDIATE, 0,
		  "ab00ffff 00000011 00000022 00000033 a1a2a3a4a5a6a7a8 b1b2b3b4 00000008 01020304" },
		{ SERVICE_XRC | OP_READ_RESPONSE_MIDDLE, 0, "ae00ffff 00000011 00000022" },
		{ SRD_ACK, 0, "d100ffff 00000011 00000022" },
		{ OPCODE_CNP, 0, "8100ffff 40000011 00000022 0000000000000000 0000000000000000" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		bool raw = operation_table[cases[i].opcode & OP_MASK].traits & TRAIT_IMMEDIATE;
		const struct packet packet = {
			.opcode = cases[i].opcode,
			.qpn = 0x11,
			.psn = 0x22,
			.srqn = 0x33,
			.length = cases[i].length,
			.remote = { 0xa1a2a3a4a5a6a7a8, 0xb1b2b3b4, 8 },
			.immediate = raw ? htobe32(0x01020304) : 0x01020304,
		};
		const struct frame frame = encoded(&packet, &operands, ipv4());
		const struct frame expected = from_hex(cases[i].hex);

		assert_int_equal(frame.size, expected.size + ROCE_ICRC_SIZE);
		assert_memory_equal(frame.bytes, expected.bytes, expected.size);
	}
}

static bool is_known(unsigned int opcode)
{
	return opcode == OPCODE_CNP || srd_header_size(opcode) ||
	       operation_table[opcode & OP_MASK].services & SERVICE_BIT(opcode & SERVICE_MASK);
}

/* Has something in each field that the opcode's traits call for, and 0 in the rest. */
static void random_packet(uint64_t *seed, uint8_t opcode, uint32_t longest, struct packet *packet)
{
	const struct operation_info *info = &operation_table[opcode & OP_MASK];
	unsigned int traits = info->traits;

	memset(packet, 0, sizeof(*packet));
	packet->opcode = opcode;
	packet->qpn = random_below(seed, 1 << 24);
	if (opcode == OPCODE_CNP)
		return;
	packet->flags = random_below(seed, (PACKET_SOLICITED | PACKET_ACK_REQUEST) + 1);
	packet->psn = random_below(seed, 1 << 24);
	packet->length = info->header_length ?: random_below(seed, longest + 1);
	if (opcode_is_srd(opcode)) {
		packet->length += srd_header_size(opcode);
		return;
	}
	if (traits & (TRAIT_IMMEDIATE | TRAIT_INVALIDATE | TRAIT_FLUSH))
		random_fill(seed, &packet->immediate, sizeof(packet->immediate));
	if (traits & TRAIT_RESPONSE) {
		packet->syndrome = traits & TRAIT_ONLY ? random_below(seed, 128) : SYNDROME_ACK;
		packet->msn = traits & TRAIT_ONLY ? random_below(seed, 1 << 24) : 0;
		if (traits & TRAIT_ATOMIC)
			random_fill(seed, &packet->original, sizeof(packet->original));
		return;
	}
	if ((opcode & SERVICE_MASK) == SERVICE_XRC)
		packet->srqn = random_below(seed, 1 << 24);
	if ((opcode & SERVICE_MASK) == SERVICE_UD) {
		packet->datagram.qkey = random_below(seed, UINT32_MAX);
		packet->datagram.source_qpn = random_below(seed, 1 << 24);
	}
	if (traits & TRAIT_FIRST && !(traits & TRAIT_SEND))
		random_fill(seed, &packet->remote, sizeof(packet->remote));
	if (traits & TRAIT_ATOMIC)
		packet->remote.length = ATOMIC_SIZE;
}

static void assert_packets_equal(const struct packet *a, const struct packet *b)
{
	assert_memory_equal(a, b, offsetof(struct packet, remote));
	assert_int_equal(a->remote.address, b->remote.address);
	assert_int_equal(a->remote.key, b->remote.key);
	assert_int_equal(a->remote.length, b->remote.length);
	assert_int_equal(a->immediate, b->immediate);
	assert_int_equal(a->srqn, b->srqn);
}

static void round_trip(uint64_t *seed, const struct packet *sent, const char *data,
		       struct roce_envelope envelope)
{
	struct roce_envelope guess = envelope;
	struct packet received;
	struct frame frame;
	char *payload;

	envelope.id = random_below(seed, 1 << 16);
	guess.id = random_below(seed, 2) ? envelope.id : random_below(seed, 1 << 16);
	frame = encoded(sent, data, envelope);
	assert_in_range(roce_payload_offset(sent->opcode), ROCE_BTH_SIZE, ROCE_HEADERS_MAX);
	assert_int_equal(roce_decode(frame.bytes, frame.size, &guess, &received, &payload),
			 ROCE_GOOD);
	assert_packets_equal(&received, sent);
	assert_memory_equal(payload, data, sent->length);
	if (IN6_IS_ADDR_V4MAPPED(&envelope.source))
		assert_int_equal(guess.id, envelope.id);
}

static void test_every_opcode_makes_a_round_trip(void **state)
{
	unsigned int known = 0;
	uint64_t seed = 1;
	char data[SRD_HEADER_MAX + MTU];

	(void)state;
	random_fill(&seed, data, sizeof(data));
	for (unsigned int opcode = 0; opcode <= UINT8_MAX; opcode++) {
		known += is_known(opcode);
		for (int round = 0; round < 200 && is_known(opcode); round++) {
			struct packet packet;

			random_packet(&seed, opcode, round & 1 ? MTU : 8, &packet);
			round_trip(&seed, &packet, data, round & 2 ? ipv4() : ipv6());
		}
	}
	assert_int_equal(known, KNOWN_OPCODES);
}

static void test_the_id_is_found_at_every_length(void **state)
{
	uint64_t seed = 2;
	char data[SRD_HEADER_MAX + MTU];

	(void)state;
	random_fill(&seed, data, sizeof(data));
	for (uint32_t length = 0; length <= sizeof(data); length++) {
		const struct packet packet = {
			.opcode = length > MTU ? SRD_WRITE : SERVICE_XRC | OP_WRITE_ONLY_IMMEDIATE,
			.length = length
		};

		round_trip(&seed, &packet, data, ipv4());
	}
}

static void test_every_truncation_is_refused(void **state)
{
	uint64_t seed = 3;
	char data[SRD_HEADER_MAX + 64];

	(void)state;
	random_fill(&seed, data, sizeof(data));
	for (unsigned int i = 0; i < 2 * 256; i++) {
		const struct roce_envelope envelope = i & 1 ? ipv4() : ipv6();
		struct packet packet;
		struct frame frame;

		if (!is_known(i / 2))
			continue;
		random_packet(&seed, i / 2, sizeof(data) - SRD_HEADER_MAX, &packet);
		frame = encoded(&packet, data, envelope);
		for (size_t size = 0; size < frame.size; size++) {
			enum roce_verdict verdict = verdict_on(&frame, size, envelope);

			if (size % 4 || size < roce_payload_offset(i / 2) + srd_header_size(i / 2) +
							ROCE_ICRC_SIZE)
				assert_int_equal(verdict, ROCE_MALFORMED);
			else
				assert_int_not_equal(verdict, ROCE_GOOD);
		}
	}
}

/* Flips each bit of the longest frame in turn, and counts the frames that pass. */
static unsigned int unnoticed_flips(struct roce_envelope envelope)
{
	const struct packet packet = { .opcode = SRD_WRITE, .length = SRD_HEADER_MAX + MTU };
	static const char data[SRD_HEADER_MAX + MTU];
	struct frame frame = encoded(&packet, data, envelope);
	unsigned int passed = 0;

	for (size_t bit = 0; bit < frame.size * 8; bit++) {
		enum roce_verdict verdict;

		((uint8_t *)frame.bytes)[bit / 8] ^= 1U << bit % 8;
		verdict = verdict_on(&frame, frame.size, envelope);
		((uint8_t *)frame.bytes)[bit / 8] ^= 1U << bit % 8;
		if (bit / 8 == CONGESTION_BYTE)
			assert_int_equal(verdict, ROCE_GOOD);
		else
			passed += verdict == ROCE_GOOD;
	}
	return passed;
}

static void test_flipped_bits_are_noticed_as_documented(void **state)
{
	(void)state;
	assert_int_equal(unnoticed_flips(ipv6()), 0);
	/* These look like another id with DF clear. docs/wire.md gives the figure. */
	assert_int_equal(unnoticed_flips(ipv4()), 2);
}

static void test_the_icrc_covers_the_envelope(void **state)
{
	const struct packet packet = { .opcode = SERVICE_RC | OP_SEND_ONLY };

	(void)state;
	for (int i = 0; i < 6; i++) {
		struct roce_envelope envelope = i & 1 ? ipv4() : ipv6();
		const struct frame frame = encoded(&packet, "", envelope);

		envelope.source.raw[15] ^= i / 2 == 0;
		envelope.destination.raw[15] ^= i / 2 == 1;
		envelope.source_port ^= i / 2 == 2;
		assert_int_equal(verdict_on(&frame, frame.size, envelope), ROCE_BAD_ICRC);
	}
}

static void test_a_right_icrc_excuses_nothing_else(void **state)
{
	static const struct {
		const char *hex;
		enum roce_verdict verdict;
	} cases[] = {
		{ "0400ffff 00000011 00000001 00000000", ROCE_GOOD },
		/* The migration bit, as adapters set it, and a limited member of the partition. */
		{ "04407fff 00000011 00000001 00000000", ROCE_GOOD },
		{ "04008001 00000011 00000001 00000000", ROCE_BAD_PKEY },
		{ "04000000 00000011 00000001 00000000", ROCE_BAD_PKEY },
		/* Another version; a pad that is not there; an atomic with one operand. */
		{ "0401ffff 00000011 00000001 00000000", ROCE_MALFORMED },
		{ "0410ffff 00000011 00000001 00000000", ROCE_MALFORMED },
		{ "1300ffff 00000011 00000001 a1a2a3a4a5a6a7a8 b1b2b3b4 1112131415161718 00000000",
		  ROCE_MALFORMED },
	};
	struct frame frame = from_hex(cases[0].hex);

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_int_equal(verdict_with_right_icrc(from_hex(cases[i].hex)), cases[i].verdict);
	frame.size = (ROCE_FRAME_MAX + 4) & ~3;
	assert_int_equal(verdict_with_right_icrc(frame), ROCE_MALFORMED);
	frame.size = 64;
	for (unsigned int opcode = 0; opcode <= UINT8_MAX; opcode++) {
		frame.bytes[0] = (char)opcode;
		assert_int_equal(verdict_with_right_icrc(frame),
				 is_known(opcode) ? ROCE_GOOD : ROCE_MALFORMED);
	}
}

static void test_the_fast_crc_is_the_portable_one(void **state)
{
	char bytes[MTU + 3 * CRC_BLOCK], copy[MTU + 1];
	uint64_t seed = 1;

	(void)state;
	for (size_t size = 0; size <= MTU; size += CRC_BLOCK) {
		const char *head = bytes + random_below(&seed, CRC_BLOCK);
		size_t head_size = (size_t)CRC_BLOCK << random_below(&seed, 2);
		const struct crc_message message = { head, head_size, head + head_size, size };
		uint32_t expected;

		random_fill(&seed, bytes, sizeof(bytes));
		expected = crc_portable(&message, NULL);
		assert_int_equal(crc_of(&message, NULL), expected);
		memset(copy, 0, sizeof(copy));
		assert_int_equal(crc_of(&message, copy), expected);
		assert_memory_equal(copy, message.body, size);
		assert_int_equal(copy[size], 0);
		memset(copy, 0, sizeof(copy));
		assert_int_equal(crc_portable(&message, copy), expected);
		assert_memory_equal(copy, message.body, size);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_known_icrcs),
		cmocka_unit_test(test_the_fast_crc_is_the_portable_one),
		cmocka_unit_test(test_df_may_be_clear_but_no_other_flag_set),
		cmocka_unit_test(test_headers_lie_as_specified),
		cmocka_unit_test(test_every_opcode_makes_a_round_trip),
		cmocka_unit_test(test_the_id_is_found_at_every_length),
		cmocka_unit_test(test_every_truncation_is_refused),
		cmocka_unit_test(test_flipped_bits_are_noticed_as_documented),
		cmocka_unit_test(test_the_icrc_covers_the_envelope),
		cmocka_unit_test(test_a_right_icrc_excuses_nothing_else),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

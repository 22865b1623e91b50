/* The codec of connection messages. */
#include <arpa/inet.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <string.h>

#include "common/util.h"
#include "proto/mad.h"
#include "tests/unit/seeded.h"

/*
 * Captured between two Linux 6.1 hosts with Soft-RoCE, without the zeros at the end: rping from
 * 198.51.100.2 to 198.51.100.1, rping to a port where nobody listens, and udaddy.
 */
static const char linux_req[] =
	"0107020300000000000000025f725ec90010000000000000c95e725f000000000000000001061c06"
	"0000c6fffe33640200000000000000000000190100000001000000a0f09dc2a7ffff37f0ffffffff"
	"00000000000000000000ffffc633640200000000000000000000ffffc63364017c37000000400098"
	"00000000000000000000000000000000000000000000000000000000000000000000000000000000"
	"000000000040c356000000000000000000000000c6336402000000000000000000000000c6336401";
static const char linux_rep[] =
	"0107020300000000000000025f725ec900130000000000004c589c67c95e725f0000000000001900"
	"00000000cb1a6c00010178e00000c6fffe336401";
static const char linux_rtu[] = "0107020300000000000000025f725ec90014000000000000c95e725f4c589c67";
static const char linux_dreq[] =
	"0107020300000000000000025f725ec90015000000000000c95e725f4c589c67000019";
static const char linux_drep[] = "0107020300000000000000025f725ec900160000000000004c589c67c95e725f";
static const char linux_req_for_nobody[] =
	"0107020300000000000000025f725ec80010000000000000c85e725f00000000000000000106270f"
	"0000c6fffe336402000000000000000000001a0100000001000000a0694c8aa7ffff37f0ffffffff"
	"00000000000000000000ffffc633640200000000000000000000ffffc633640114e4800000400098"
	"00000000000000000000000000000000000000000000000000000000000000000000000000000000"
	"0000000000408da7000000000000000000000000c6336402000000000000000000000000c6336401";
static const char linux_rej[] =
	"0107020300000000000000025f725ec8001200000000000000000000c85e725f00000008";
static const char linux_sidr_req[] =
	"0107020300000000000000025f725ecb0017000000000000cb5e725fffff00000000000001111c06"
	"0040b4a9000000000000000000000000c6336402000000000000000000000000c6336401";
static const char linux_sidr_rep[] =
	"0107020300000000000000025f725ecb0018000000000000cb5e725f0000000000001a0000000000"
	"01111c0601234567";

static void unhex(const char *text, uint8_t ret_bytes[MAD_SIZE])
{
	memset(ret_bytes, 0, MAD_SIZE);
	for (size_t i = 0; text[2 * i]; i++)
		ret_bytes[i] = strtoul((char[]){ text[2 * i], text[2 * i + 1], '\0' }, NULL, 16);
}

/* The message encodes to the capture, and what the capture decodes to does too. */
static void assert_is(const struct mad *mad, const char *capture)
{
	uint8_t expected[MAD_SIZE], bytes[MAD_SIZE];
	struct mad decoded;

	unhex(capture, expected);
	mad_encode(mad, bytes);
	assert_memory_equal(bytes, expected, MAD_SIZE);
	assert_int_equal(mad_decode(expected, MAD_SIZE, &decoded), 0);
	assert_int_equal(decoded.kind, mad->kind);
	mad_encode(&decoded, bytes);
	assert_memory_equal(bytes, expected, MAD_SIZE);
}

static struct mad_ip_header header_from(uint16_t port)
{
	struct mad_ip_header header = { .family = AF_INET, .source_port = port };

	inet_pton(AF_INET6, "::ffff:198.51.100.2", &header.source);
	inet_pton(AF_INET6, "::ffff:198.51.100.1", &header.destination);
	return header;
}

static void test_a_connection_is_as_in_linux(void **state)
{
	const struct mad_ip_header header = header_from(0xc356);
	const uint32_t active = 0xc95e725f, passive = 0x4c589c67;
	const uint64_t transaction = 0x25f725ec9;
	struct mad request = {
		.kind = MAD_REQ,
		.transaction = transaction,
		.local_comm_id = active,
		.service_id = mad_service_id(0x106, 7174),
		.guid = 0xc6fffe336402,
		.qpn = 0x19,
		.responder_resources = 1,
		.initiator_depth = 1,
		.remote_response_time = 20,
		.psn = 0xf09dc2,
		.local_response_time = 20,
		.retry_count = 7,
		.pkey = 0xffff,
		.mtu = IBV_MTU_1024,
		.rnr_retry_count = 7,
		.max_retries = 15,
		.local_lid = MAD_LID_PERMISSIVE,
		.remote_lid = MAD_LID_PERMISSIVE,
		.local_gid = header.source,
		.remote_gid = header.destination,
		.flow_label = 0x7c370,
		.hop_limit = 64,
		.ack_timeout = 19,
	};
	struct mad mad = {
		.kind = MAD_REP,
		.transaction = transaction,
		.local_comm_id = passive,
		.remote_comm_id = active,
		.qpn = 0x19,
		.psn = 0xcb1a6c,
		.responder_resources = 1,
		.initiator_depth = 1,
		.target_ack_delay = 15,
		.rnr_retry_count = 7,
		.guid = 0xc6fffe336401,
	};

	(void)state;
	mad_put_ip_header(&request, &header);
	assert_is(&request, linux_req);
	assert_is(&mad, linux_rep);
	mad.kind = MAD_DREP;
	assert_is(&mad, linux_drep);
	mad.local_comm_id = active;
	mad.remote_comm_id = passive;
	mad.kind = MAD_RTU;
	assert_is(&mad, linux_rtu);
	mad.kind = MAD_DREQ;
	assert_is(&mad, linux_dreq);
}

static void test_a_rejection_is_as_in_linux(void **state)
{
	const struct mad_ip_header expected = header_from(0x8da7);
	struct mad_ip_header header;
	uint8_t bytes[MAD_SIZE];
	struct mad request;

	(void)state;
	unhex(linux_req_for_nobody, bytes);
	assert_int_equal(mad_decode(bytes, MAD_SIZE, &request), 0);
	assert_int_equal(request.service_id, mad_service_id(0x106, 9999));
	assert_int_equal(mad_get_ip_header(&request, &header), 0);
	assert_memory_equal(&header, &expected, sizeof(header));
	assert_is(&(struct mad){ .kind = MAD_REJ,
				 .transaction = request.transaction,
				 .remote_comm_id = request.local_comm_id,
				 .reason = MAD_REJECT_INVALID_SERVICE_ID },
		  linux_rej);
}

static void test_a_look_up_is_as_in_linux(void **state)
{
	const struct mad_ip_header header = header_from(0xb4a9);
	struct mad mad = { .kind = MAD_SIDR_REQ,
			   .transaction = 0x25f725ecb,
			   .local_comm_id = 0xcb5e725f,
			   .pkey = 0xffff,
			   .service_id = mad_service_id(0x111, 7174) };

	(void)state;
	mad_put_ip_header(&mad, &header);
	assert_is(&mad, linux_sidr_req);
	assert_is(&(struct mad){ .kind = MAD_SIDR_REP,
				 .transaction = mad.transaction,
				 .remote_comm_id = mad.local_comm_id,
				 .qpn = 0x1a,
				 .service_id = mad.service_id,
				 .qkey = 0x01234567 },
		  linux_sidr_rep);
}

/* Would fail if two fields, or a field and the private data, shared a bit. */
static void test_each_bit_belongs_to_one_field_at_most(void **state)
{
	(void)state;
	for (int kind = 0; kind < MAD_KIND_COUNT; kind++) {
		for (size_t byte = offsetof(struct mad, transaction); byte < sizeof(struct mad);
		     byte++) {
			for (int bit = 0; bit < 8; bit++) {
				struct mad mad, empty, decoded;
				uint8_t bytes[MAD_SIZE];

				memset(&empty, 0, sizeof(empty));
				empty.kind = kind;
				memcpy(&mad, &empty, sizeof(mad));
				((uint8_t *)&mad)[byte] = 1 << bit;
				mad_encode(&mad, bytes);
				assert_int_equal(mad_decode(bytes, MAD_SIZE, &decoded), 0);
				((uint8_t *)&decoded)[byte] &= ~(1 << bit);
				assert_memory_equal(&decoded, &empty, sizeof(empty));
			}
		}
	}
}

static void test_what_is_no_connection_message_is_refused(void **state)
{
	/* The versions, class, method and attribute, each made wrong. */
	static const uint8_t faults[][2] = { { 0, 2 },	{ 1, 3 },     { 2, 1 },	   { 3, 0x81 },
					     { 16, 1 }, { 17, 0x0f }, { 17, 0x19 } };
	struct mad_ip_header header;
	uint8_t bytes[MAD_SIZE + 1];
	struct mad mad;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(faults); i++) {
		unhex(linux_req, bytes);
		bytes[faults[i][0]] = faults[i][1];
		assert_int_equal(mad_decode(bytes, MAD_SIZE, &mad), -EBADMSG);
	}
	unhex(linux_req, bytes);
	assert_int_equal(mad_decode(bytes, MAD_SIZE - 1, &mad), -EBADMSG);
	assert_int_equal(mad_decode(bytes, MAD_SIZE + 1, &mad), -EBADMSG);
	assert_int_equal(mad_decode(bytes, MAD_SIZE, &mad), 0);
	mad.private_data[1] = 0x50;
	assert_int_equal(mad_get_ip_header(&mad, &header), -EBADMSG);
	mad.private_data[1] = 0x60;
	assert_int_equal(mad_get_ip_header(&mad, &header), 0);
	mad.private_data[0] = 0x10;
	assert_int_equal(mad_get_ip_header(&mad, &header), -EBADMSG);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_connection_is_as_in_linux),
		cmocka_unit_test(test_a_rejection_is_as_in_linux),
		cmocka_unit_test(test_a_look_up_is_as_in_linux),
		cmocka_unit_test(test_each_bit_belongs_to_one_field_at_most),
		cmocka_unit_test(test_what_is_no_connection_message_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The frames of Linux's Soft-RoCE, from tests/data. */
#include <glob.h>
#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <string.h>

#include "proto/roce.h"
#include "tests/unit/seeded.h"

enum {
	PCAP_HEADER_SIZE = 24,
	LONGEST_CAPTURE = 32,
};

/* Little-endian in these files. */
struct pcap_record {
	uint32_t time[2];
	uint32_t size;
	uint32_t size_on_wire;
};

struct decoded {
	struct packet packet;
	char payload[ROCE_FRAME_MAX];
};

static void read_exactly(FILE *file, void *to, size_t size)
{
	assert_int_equal(fread(to, 1, size, file), size);
}

static union ibv_gid mapped(uint32_t address)
{
	union ibv_gid gid = { .raw = { [10] = 0xff, [11] = 0xff } };

	memcpy(gid.raw + 12, &address, sizeof(address));
	return gid;
}

/* Decodes the next packet without knowing its id, and checks that it encodes to the same bytes. */
static bool take_packet(FILE *file, struct decoded *ret_decoded)
{
	char original[ROCE_FRAME_MAX], frame[ROCE_FRAME_MAX], *payload;
	struct packet *packet = &ret_decoded->packet;
	struct roce_envelope envelope;
	struct ether_header ethernet;
	struct pcap_record record;
	struct udphdr udp;
	struct iphdr ip;
	size_t size;

	if (fread(&record, sizeof(record), 1, file) != 1)
		return false;
	read_exactly(file, &ethernet, sizeof(ethernet));
	read_exactly(file, &ip, sizeof(ip));
	read_exactly(file, &udp, sizeof(udp));
	size = le32toh(record.size) - sizeof(ethernet) - sizeof(ip) - sizeof(udp);
	assert_in_range(size, 1, sizeof(original));
	read_exactly(file, original, size);
	envelope = (struct roce_envelope){ .source = mapped(ip.saddr),
					   .destination = mapped(ip.daddr),
					   .source_port = be16toh(udp.source) };

	memcpy(frame, original, size);
	assert_int_equal(roce_decode(frame, size, &envelope, packet, &payload), ROCE_GOOD);
	assert_int_equal(envelope.id, be16toh(ip.id));
	memcpy(ret_decoded->payload, payload, packet->length);

	memset(frame, 0xa5, sizeof(frame));
	memcpy(frame + roce_payload_offset(packet->opcode), ret_decoded->payload, packet->length);
	roce_encode(frame, packet, &envelope);
	assert_int_equal(roce_frame_size(packet), size);
	assert_memory_equal(frame, original, size);
	return true;
}

static struct decoded packets[LONGEST_CAPTURE];

/* Fills packets, and returns their number. */
static size_t read_capture(const char *path)
{
	char header[PCAP_HEADER_SIZE];
	FILE *file = fopen(path, "re");
	size_t count = 0;

	assert_non_null(file);
	read_exactly(file, header, sizeof(header));
	while (count < LONGEST_CAPTURE && take_packet(file, &packets[count]))
		count++;
	assert_int_equal(fclose(file), 0);
	return count;
}

static void test_every_frame_verifies_and_encodes_as_it_was(void **state)
{
	size_t count = 0;
	glob_t found;

	(void)state;
	assert_int_equal(glob(DATA_DIR "/*.pcap", 0, NULL, &found), 0);
	for (size_t i = 0; i < found.gl_pathc; i++)
		count += read_capture(found.gl_pathv[i]);
	globfree(&found);
	assert_int_equal(count, 159);
}

static const struct decoded *first_of(const char *path, uint8_t opcode)
{
	size_t count = read_capture(path), i = 0;

	while (i < count - 1 && packets[i].packet.opcode != opcode)
		i++;
	assert_int_equal(packets[i].packet.opcode, opcode);
	return &packets[i];
}

static void test_fields_mean_what_the_programs_asked(void **state)
{
	struct atomic_operands operands;
	const struct decoded *found;

	(void)state;
	found = first_of(DATA_DIR "/rc-write.pcap", SERVICE_RC | OP_WRITE_FIRST);
	assert_int_equal(found->packet.remote.length, 2501);
	assert_int_equal(found->packet.length, 1024);
	assert_int_equal(found->packet.flags, 0);
	found = first_of(DATA_DIR "/rc-send.pcap", SERVICE_RC | OP_SEND_LAST);
	assert_int_equal(found->packet.length, 2501 % 1024);
	assert_int_equal(found->packet.flags, PACKET_ACK_REQUEST);
	found = first_of(DATA_DIR "/rc-send.pcap", SERVICE_RC | OP_ACKNOWLEDGE);
	assert_int_equal(found->packet.syndrome, SYNDROME_ACK);
	assert_int_equal(found->packet.msn, 1);
	found = first_of(DATA_DIR "/rc-atomic.pcap", SERVICE_RC | OP_FETCH_ADD);
	memcpy(&operands, found->payload, sizeof(operands));
	assert_int_equal(found->packet.length, sizeof(operands));
	assert_int_equal(operands.swap_add, 1);
	found = first_of(DATA_DIR "/cm-reject.pcap", SERVICE_UD | OP_SEND_ONLY);
	assert_int_equal(found->packet.qpn, 1);
	assert_int_equal(found->packet.datagram.source_qpn, 1);
	assert_int_equal(found->packet.datagram.qkey, 0x80010000);
	/* udaddy sends its QPN as immediate data. */
	found = first_of(DATA_DIR "/cm-sidr.pcap", SERVICE_UD | OP_SEND_ONLY_IMMEDIATE);
	assert_int_equal(be32toh(found->packet.immediate), found->packet.datagram.source_qpn);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_every_frame_verifies_and_encodes_as_it_was),
		cmocka_unit_test(test_fields_mean_what_the_programs_asked),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

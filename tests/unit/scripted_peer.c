#include "tests/unit/scripted_peer.h"

char reply_payload[LINK_SEGMENT_MAX];

struct host *responder_host(enum ibv_qp_type type, bool shared)
{
	struct host *host = host_create_as(type, shared);

	host_attach_link(host, HOST_MTU);
	host_connect(host, START_PSN);
	return host;
}

void peer_queue(struct host *host, uint32_t psn, struct step step)
{
	char payload[4 * HOST_MTU];
	const struct packet packet = {
		.opcode = host->qp.service | step.operation,
		.flags = operation_table[step.operation].traits & TRAIT_LAST ? PACKET_ACK_REQUEST
									     : 0,
		.mtu_order = host->qp.mtu_order,
		.qpn = HOST_QPN,
		.psn = (START_PSN + psn) & PSN_MASK,
		.length = step.payload,
		.remote = { step.address, step.key ?: HOST_KEY, step.length },
		.immediate = step.immediate,
		.srqn = step.srqn ?: HOST_SRQN,
	};

	assert_in_range(step.payload, 0, sizeof(payload));
	memset(payload, PAYLOAD_BYTE, sizeof(payload));
	assert_true(host_inject(host, &packet, payload));
}

void peer_send(struct host *host, uint32_t psn, struct step step)
{
	peer_queue(host, psn, step);
	host_run(host);
}

struct packet expect_reply(struct host *host, uint8_t operation, uint8_t syndrome, uint32_t psn)
{
	struct packet packet = { 0 };

	assert_true(host_capture(host, &packet, reply_payload));
	assert_int_equal(packet.opcode, host->qp.service | operation);
	assert_int_equal(packet.syndrome, syndrome);
	assert_int_equal(psn_distance(START_PSN, packet.psn), psn & PSN_MASK);
	return packet;
}

void expect_silence(struct host *host)
{
	struct packet packet;

	assert_false(host_capture(host, &packet, reply_payload));
}

int receive_status(struct host *host)
{
	const struct cq_entry *entry = cq_take(&host->recv_cq);

	return entry ? (int)entry->status : NO_COMPLETION;
}

void assert_untouched_outside(const struct host *host, uint32_t offset, uint32_t length)
{
	static const char zeros[HOST_MEMORY];

	assert_guards_intact(host);
	assert_int_equal(memcmp(host->memory, zeros, offset), 0);
	assert_int_equal(
		memcmp(host->memory + offset + length, zeros, HOST_MEMORY - offset - length), 0);
}

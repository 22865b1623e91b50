/* An RC requester against a peer that is silent, wrong, or makes no sense. */
#include "tests/unit/engine_fixture.h"

enum {
	CELL = 4096
};

struct flight {
	struct packet packet;
	char payload[CELL];
};

static const struct cq_entry *completion_within(struct host *host, uint64_t time)
{
	const struct cq_entry *entry = NULL;

	for (uint64_t end = virtual_now + time; !entry && virtual_now < end;
	     virtual_now += NSEC_PER_MSEC) {
		host_run(host);
		entry = cq_take(&host->send_cq);
	}
	return entry;
}

static enum ibv_wc_status status_within(struct host *host, uint64_t time)
{
	const struct cq_entry *entry = completion_within(host, time);

	return entry ? entry->status : IBV_WC_GENERAL_ERR;
}

static void a_link_whose_memory_never_comes_fails_its_sends(void **state)
{
	struct host *host = host_create();

	(void)state;
	host_connect(host, 0);
	host_post_send(host, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, 0, 8);
	assert_null(completion_within(host, 4 * NSEC_PER_SEC));
	assert_int_equal(status_within(host, 2 * NSEC_PER_SEC), IBV_WC_RETRY_EXC_ERR);
	host_destroy(host);
}

static void a_silent_peer_gets_one_sending_for_each_retry(void **state)
{
	struct host *host = host_create();
	struct flight flight;

	(void)state;
	host_attach_link(host, HOST_MTU);
	host_connect(host, 5);
	host_post_send(host, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, 0, 8);
	for (int sending = 0; sending <= host->qp.attr.retry_cnt; sending++) {
		/* Time does not count while the packet is unread. */
		assert_null(completion_within(host, NSEC_PER_SEC));
		assert_true(host_capture(host, &flight.packet, flight.payload));
		assert_int_equal(flight.packet.psn, 5);
		assert_false(host_capture(host, &flight.packet, flight.payload));
	}
	assert_int_equal(status_within(host, NSEC_PER_SEC), IBV_WC_RETRY_EXC_ERR);
	host_destroy(host);
}

static struct host *connected_host(void)
{
	struct host *host = host_create();

	host_attach_link(host, HOST_MTU);
	host_connect(host, 0);
	return host;
}

static void respond(struct host *host, uint8_t operation, uint8_t syndrome, uint32_t psn)
{
	const struct packet packet = { .opcode = operation,
				       .syndrome = syndrome,
				       .mtu_order = host->qp.mtu_order,
				       .qpn = HOST_QPN,
				       .psn = psn };

	assert_true(host_inject(host, &packet, ""));
	host_run(host);
}

static unsigned int packets_sent(struct host *host)
{
	struct flight flight;
	unsigned int count = 0;

	while (host_capture(host, &flight.packet, flight.payload))
		count++;
	return count;
}

static void post(struct host *host, enum ibv_wr_opcode opcode, unsigned int flags, uint32_t length)
{
	host_post_send(host, (struct ibv_send_wr){ .opcode = opcode, .send_flags = flags }, 0,
		       length);
}

static void a_response_of_the_wrong_kind_fails_its_request(void **state)
{
	static const struct {
		enum ibv_wr_opcode request;
		uint8_t response;
	} cases[] = {
		{ IBV_WR_SEND, OP_ATOMIC_ACKNOWLEDGE },
		{ IBV_WR_RDMA_WRITE, OP_READ_RESPONSE_ONLY },
		{ IBV_WR_RDMA_READ, OP_ATOMIC_ACKNOWLEDGE },
		{ IBV_WR_ATOMIC_FETCH_AND_ADD, OP_READ_RESPONSE_ONLY },
		{ IBV_WR_ATOMIC_WRITE, OP_ATOMIC_ACKNOWLEDGE },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct host *host = connected_host();

		post(host, cases[i].request, 0, ATOMIC_SIZE);
		respond(host, cases[i].response, SYNDROME_ACK, 0);
		assert_int_equal(status_within(host, 1), IBV_WC_BAD_RESP_ERR);
		host_destroy(host);
	}
}

static void each_nak_has_its_status(void **state)
{
	static const struct {
		uint8_t syndrome;
		enum ibv_wc_status status;
	} cases[] = {
		{ SYNDROME_INVALID_REQUEST, IBV_WC_REM_INV_REQ_ERR },
		{ SYNDROME_ACCESS, IBV_WC_REM_ACCESS_ERR },
		{ SYNDROME_OPERATION, IBV_WC_REM_OP_ERR },
		{ SYNDROME_OPERATION + 5, IBV_WC_BAD_RESP_ERR },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct host *host = connected_host();

		for (int request = 0; request < 3; request++)
			post(host, IBV_WR_SEND, 0, 1);
		respond(host, OP_ACKNOWLEDGE, cases[i].syndrome, 1);
		assert_int_equal(status_within(host, 1), IBV_WC_SUCCESS);
		assert_int_equal(status_within(host, 1), cases[i].status);
		assert_int_equal(status_within(host, 1), IBV_WC_WR_FLUSH_ERR);
		host_destroy(host);
	}
}

static void a_fence_waits_for_an_atomic(void **state)
{
	struct host *host = connected_host();

	(void)state;
	post(host, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, ATOMIC_SIZE);
	post(host, IBV_WR_SEND, 0, 1);
	post(host, IBV_WR_SEND, IBV_SEND_FENCE, 1);
	assert_int_equal(packets_sent(host), 2);
	respond(host, OP_ATOMIC_ACKNOWLEDGE, SYNDROME_ACK, 0);
	assert_int_equal(packets_sent(host), 1);
	host_destroy(host);
}

static void a_fenced_invalidate_waits_for_everything(void **state)
{
	struct host *host = connected_host();
	const struct ibv_send_wr invalidate = {
		.opcode = IBV_WR_LOCAL_INV,
		.send_flags = IBV_SEND_FENCE,
		.invalidate_rkey = host_bind(host, 0, 0, CELL, IBV_ACCESS_REMOTE_READ),
	};

	(void)state;
	post(host, IBV_WR_SEND, 0, 1);
	host_post_send(host, invalidate, 0, 0);
	assert_non_null(host->windows[0].parent);
	respond(host, OP_ACKNOWLEDGE, SYNDROME_ACK, 0);
	assert_null(host->windows[0].parent);
	assert_int_equal(cq_pending(&host->send_cq), 2);
	host_destroy(host);
}

static void sqd_finishes_what_was_started_and_starts_nothing(void **state)
{
	const struct ibv_qp_attr drain = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = true };
	struct host *host = connected_host();

	(void)state;
	post(host, IBV_WR_SEND, 0, 2 * HOST_MTU);
	host_modify(host, drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY);
	post(host, IBV_WR_SEND, 0, 1);
	assert_int_equal(packets_sent(host), 2);
	respond(host, OP_ACKNOWLEDGE, SYNDROME_SEQUENCE, 1);
	assert_int_equal(packets_sent(host), 1);
	assert_true(host->qp.attr.sq_draining);
	assert_int_equal(host_event(host), HOST_NO_EVENT);

	respond(host, OP_ACKNOWLEDGE, SYNDROME_ACK, 1);
	assert_false(host->qp.attr.sq_draining);
	assert_int_equal(host_event(host), IBV_EVENT_SQ_DRAINED);
	assert_int_equal(status_within(host, 1), IBV_WC_SUCCESS);
	assert_null(completion_within(host, NSEC_PER_SEC));
	assert_int_equal(packets_sent(host), 0);

	host_modify(host, (struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS }, IBV_QP_STATE);
	assert_int_equal(packets_sent(host), 1);
	assert_int_equal(host_event(host), HOST_NO_EVENT);
	host_destroy(host);
}

static void the_longest_read_takes_half_of_the_psns(void **state)
{
	struct host *host = connected_host();

	(void)state;
	post(host, IBV_WR_SEND, 0, 1);
	post(host, IBV_WR_RDMA_READ, 0, DEVICE_MESSAGE_MAX);
	post(host, IBV_WR_SEND, 0, 1);
	/* One more in flight, and a duplicate could not be told from a gap. */
	assert_int_equal(packets_sent(host), 1);
	respond(host, OP_ACKNOWLEDGE, SYNDROME_ACK, 0);
	assert_int_equal(packets_sent(host), 1);
	assert_int_equal(host->qp.header->sq_psn, 1 + PSN_WINDOW);
	host_destroy(host);
}

/* Near enough to a good packet that it gets past the first checks. */
static struct packet nonsense(const struct host *host, uint64_t *seed)
{
	struct packet packet = {
		.opcode = random_below(seed, 8) ? random_below(seed, OP_MASK + 1)
						: random_below(seed, 256),
		.flags = random_below(seed, 8),
		.syndrome = random_below(seed, 2) ? SYNDROME_ACK : random_below(seed, 256),
		.mtu_order = random_below(seed, 8) ? host->qp.mtu_order : random_below(seed, 256),
		.qpn = HOST_QPN,
		.length = random_below(seed, 2) ? random_below(seed, 4) * HOST_MTU
						: random_below(seed, CELL),
		.remote = { HOST_MEMORY - (uint64_t)random_below(seed, 2 * (uint64_t)CELL),
			    HOST_KEY, 0 },
	};
	bool response = operation_table[packet.opcode & OP_MASK].traits & TRAIT_RESPONSE;

	packet.psn = response ? host->qp.requester.unacked_psn : host->qp.header->rq_psn;
	packet.psn =
		(packet.psn + (random_below(seed, 3) ? 0 : random_below(seed, 40) - 20)) & PSN_MASK;
	packet.immediate = random_below(seed, 2 << FLUSH_LEVEL_SHIFT);
	if (!random_below(seed, 4))
		packet.length = random_below(seed, 3) * ATOMIC_SIZE;
	packet.remote.length = random_below(seed, 2)
				       ? packet.length
				       : random_below(seed, UINT64_C(1) << random_below(seed, 33));
	return packet;
}

static void no_packet_reaches_beyond_the_registered_memory(void **state)
{
	struct host *host = host_create();
	struct flight flight;
	uint64_t seed = 9;

	(void)state;
	host_attach_link(host, HOST_MTU);
	for (int i = 0; i < 40000; i++) {
		if (host->qp.state != IBV_QPS_RTS) {
			host_connect(host, random_below(&seed, PSN_MASK));
			host_post_recv(host, 0, HOST_MEMORY - 1000, 1000);
			host_post_send(host, (struct ibv_send_wr){ .opcode = IBV_WR_RDMA_READ },
				       HOST_MEMORY - 2 * HOST_MTU, 2 * HOST_MTU);
			host_post_send(host, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, 0, 600);
		}
		flight.packet = nonsense(host, &seed);
		memset(flight.payload, 0xee, sizeof(flight.payload));
		assert_true(host_inject(host, &flight.packet, flight.payload));
		host_run(host);
		while (host_capture(host, &flight.packet, flight.payload))
			;
	}
	assert_guards_intact(host);
	assert_true(host->counters[COUNTER_RX_WRITE_REQUESTS] > 100);
	assert_true(host->counters[COUNTER_RX_ATOMIC_REQUESTS] > 0);
	assert_true(host->counters[COUNTER_RESP_REMOTE_ACCESS_ERRORS] > 100);
	host_destroy(host);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_response_of_the_wrong_kind_fails_its_request),
		cmocka_unit_test(each_nak_has_its_status),
		cmocka_unit_test(a_fence_waits_for_an_atomic),
		cmocka_unit_test(a_fenced_invalidate_waits_for_everything),
		cmocka_unit_test(sqd_finishes_what_was_started_and_starts_nothing),
		cmocka_unit_test(the_longest_read_takes_half_of_the_psns),
		cmocka_unit_test(a_link_whose_memory_never_comes_fails_its_sends),
		cmocka_unit_test(a_silent_peer_gets_one_sending_for_each_retry),
		cmocka_unit_test(no_packet_reaches_beyond_the_registered_memory),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Held ACKs, and the short cuts for small sends. */
#include "client/engine/poll.h"
#include "tests/unit/engine_fixture.h"

enum {
	LENGTH = 8,
	RUNS_TO_DRIVE = 4,
};

static char payload[LINK_SEGMENT_MAX];

static struct host *polling_host(void)
{
	struct host *host = host_create();

	host_attach_link(host, LINK_SEGMENT_MAX);
	host_connect(host, 0);
	for (int i = 0; i < RUNS_TO_DRIVE; i++)
		host_run(host);
	assert_true(engine_program_drives(&host->engine));
	return host;
}

static struct packet a_send(const struct host *host, uint32_t psn, uint32_t length)
{
	return (struct packet){
		.opcode = OP_SEND_ONLY,
		.flags = PACKET_ACK_REQUEST,
		.mtu_order = host->qp.mtu_order,
		.qpn = HOST_QPN,
		.psn = psn,
		.length = length,
	};
}

static void poll_once(struct host *host)
{
	engine_enter(&host->engine);
	engine_poll(&host->engine, cq_pending(&host->recv_cq), 1);
	engine_leave(&host->engine);
}

static void take_message(struct host *host, uint32_t psn)
{
	const struct packet packet = a_send(host, psn, LENGTH);

	host_post_recv(host, psn, 0, LENGTH);
	assert_true(host_inject(host, &packet, payload));
	poll_once(host);
	assert_int_equal(cq_take(&host->recv_cq)->wr_id, psn);
}

static void answer(struct host *host)
{
	engine_enter(&host->engine);
	host_post_send(host, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, 0, LENGTH);
	engine_leave(&host->engine);
}

static struct packet expect_packet(struct host *host, uint8_t opcode)
{
	struct packet packet;

	assert_true(host_capture(host, &packet, payload));
	assert_int_equal(packet.opcode, opcode);
	return packet;
}

static void expect_nothing(struct host *host)
{
	struct packet packet;

	assert_false(host_capture(host, &packet, payload));
}

static uint64_t shown_ack(const struct host *host)
{
	return host->far_end.theirs->control.held_ack;
}

static uint64_t ack_word(uint32_t psn)
{
	return (uint64_t)HOST_QPN << LINK_HELD_QPN_SHIFT | psn;
}

static struct host *host_with_the_habit(void)
{
	struct host *host = polling_host();

	take_message(host, 0);
	expect_packet(host, OP_ACKNOWLEDGE);
	answer(host);
	assert_false(expect_packet(host, OP_SEND_ONLY).flags & PACKET_CARRIES_ACK);
	return host;
}

/* It holds the ACK of PSN 1. */
static struct host *holding_host(void)
{
	struct host *host = host_with_the_habit();

	take_message(host, 1);
	expect_nothing(host);
	assert_int_equal(shown_ack(host), ack_word(1));
	return host;
}

static void an_ack_rides_with_a_prompt_answer(void **state)
{
	struct host *host = holding_host();
	struct packet packet;

	(void)state;
	answer(host);
	packet = expect_packet(host, OP_SEND_ONLY);
	assert_true(packet.flags & PACKET_CARRIES_ACK);
	assert_int_equal(packet.acked_psn, 1);
	assert_int_equal(shown_ack(host), 0);
	host_run(host);
	expect_nothing(host);
	/* As on a wire: two sends and two ACKs. */
	assert_int_equal(host->counters[COUNTER_SENT_PKTS], 4);
	host_destroy(host);
}

static void arm(struct host *host)
{
	engine_expect_sleep(&host->engine);
}

static void stop_polling(struct host *host)
{
	engine_alarm(&host->engine);
	assert_true(engine_alarm(&host->engine));
}

static void disconnect(struct host *host)
{
	host_modify(host, (struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE);
}

static void leave(struct host *host)
{
	engine_settle(&host->engine);
}

static void catch_up(struct host *host)
{
	engine_catch_up(&host->engine);
}

static void poll_a_full_cq(struct host *host)
{
	for (int i = 0; i < 2 * POLLS_PER_CHORE_AFTER_TRAFFIC; i++)
		engine_poll(&host->engine, 1, 1);
}

static void anything_but_an_answer_sends_the_ack(void **state)
{
	static void (*const acts[])(struct host *) = { poll_once,     arm,   stop_polling,
						       disconnect,    leave, catch_up,
						       poll_a_full_cq };

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(acts); i++) {
		struct host *host = holding_host();

		acts[i](host);
		assert_int_equal(expect_packet(host, OP_ACKNOWLEDGE).psn, 1);
		assert_int_equal(shown_ack(host), 0);
		host_destroy(host);
	}
}

static void one_miss_ends_the_habit(void **state)
{
	struct host *host = holding_host();

	(void)state;
	poll_once(host);
	expect_packet(host, OP_ACKNOWLEDGE);
	take_message(host, 2);
	assert_int_equal(expect_packet(host, OP_ACKNOWLEDGE).psn, 2);
	host_destroy(host);
}

static void catching_up_takes_all_that_has_come(void **state)
{
	struct host *host = host_with_the_habit();

	(void)state;
	for (uint32_t psn = 1; psn <= 3; psn++) {
		const struct packet packet = a_send(host, psn, LENGTH);

		host_post_recv(host, psn, 0, LENGTH);
		assert_true(host_inject(host, &packet, payload));
	}
	catch_up(host);
	assert_int_equal(cq_pending(&host->recv_cq), 3);
	host_destroy(host);
}

/* As the child of a fork does. */
static void a_qp_can_be_reset_after_its_links_are_dropped(void **state)
{
	struct host *host = holding_host();

	(void)state;
	links_done(&host->engine);
	host_modify(host, (struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET }, IBV_QP_STATE);
	expect_nothing(host);
	host_destroy(host);
}

static void a_sleeping_peer_gets_its_ack_at_once(void **state)
{
	struct host *host = host_with_the_habit();

	(void)state;
	host->far_end.ours->control.sleep = 1;
	take_message(host, 1);
	assert_int_equal(expect_packet(host, OP_ACKNOWLEDGE).psn, 1);
	host_destroy(host);
}

static void hang_up(struct host *host)
{
	link_take_down(host->qp.link);
}

static void an_ack_is_found_although_its_holder_stops_or_dies(void **state)
{
	static void (*const acts[])(struct host *) = { host_run, arm, catch_up, hang_up };

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(acts); i++) {
		struct host *host = polling_host();
		const struct cq_entry *entry;

		answer(host);
		host->far_end.ours->control.held_ack =
			ack_word(expect_packet(host, OP_SEND_ONLY).psn);
		acts[i](host);
		entry = cq_take(&host->send_cq);
		assert_non_null(entry);
		assert_int_equal(entry->status, IBV_WC_SUCCESS);
		host_destroy(host);
	}
}

static void a_shown_ack_that_makes_no_sense_is_ignored(void **state)
{
	const uint64_t words[] = { ack_word(1), ack_word(PSN_MASK), UINT64_MAX, 1 };
	struct host *host = polling_host();

	(void)state;
	answer(host);
	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		host->far_end.ours->control.held_ack = words[i];
		host_run(host);
		assert_null(cq_take(&host->send_cq));
	}
	host_destroy(host);
}

/* One seeded step. The same seed gives both hosts the same one. */
static void take_step(struct host *host, uint64_t seed, unsigned int send_flags)
{
	const struct qp_header *header = host->qp.header;
	uint32_t length =
		random_below(&seed, 2) ? random_below(&seed, 100) : random_below(&seed, 900);
	uint32_t offset = random_below(&seed, 200) ? random_below(&seed, 4096) : HOST_MEMORY - 4;
	struct packet packet = a_send(host, header->rq_psn, length);
	struct ibv_send_wr wr = { .wr_id = seed, .imm_data = (uint32_t)seed };

	switch (random_below(&seed, 3)) {
	case 0:
		wr.opcode = random_below(&seed, 2) ? IBV_WR_SEND : IBV_WR_SEND_WITH_IMM;
		wr.send_flags = send_flags | (random_below(&seed, 2) ? IBV_SEND_SOLICITED : 0);
		if (header->sq.pidx - header->sq_released < HOST_DEPTH)
			host_post_send(host, wr, offset, length);
		break;
	case 1:
		if (header->rq.pidx - header->rq.cidx < HOST_DEPTH)
			host_post_recv(host, seed, offset, random_below(&seed, 50) ? 1000 : length);
		break;
	default:
		packet.opcode += random_below(&seed, 2);
		packet.immediate = (uint32_t)seed;
		packet.psn += random_below(&seed, 20) ? 0 : 1;
		packet.flags |= random_below(&seed, 2) ? PACKET_CARRIES_ACK : 0;
		packet.acked_psn = (header->sq_psn - 1) & PSN_MASK;
		memset(payload, (int)seed, length);
		assert_true(host_inject(host, &packet, payload));
	}
	host_run(host);
}

static void assert_same_completions(struct cq *quick, struct cq *general)
{
	assert_int_equal(cq_pending(quick), cq_pending(general));
	while (cq_pending(quick)) {
		struct cq_entry entries[2];

		memcpy(&entries[0], cq_take(quick), sizeof(entries[0]));
		memcpy(&entries[1], cq_take(general), sizeof(entries[1]));
		entries[1].qp = entries[0].qp;
		entries[1].timestamp = 0;
		assert_memory_equal(&entries[0], &entries[1], sizeof(entries[0]));
	}
}

static void assert_same_packets(struct host *quick, struct host *general)
{
	static char expected_payload[LINK_SEGMENT_MAX];
	struct packet expected;

	while (host_capture(general, &expected, expected_payload)) {
		const struct packet packet = expect_packet(quick, expected.opcode);

		assert_int_equal(packet.flags, expected.flags);
		assert_int_equal(packet.mtu_order, expected.mtu_order);
		assert_int_equal(packet.qpn, expected.qpn);
		assert_int_equal(packet.psn, expected.psn);
		assert_int_equal(packet.immediate, expected.immediate);
		assert_int_equal(packet.length, expected.length);
		assert_memory_equal(payload, expected_payload, packet.length);
		if (packet.opcode != OP_ACKNOWLEDGE)
			continue;
		assert_int_equal(packet.syndrome, expected.syndrome);
		assert_int_equal(packet.msn, expected.msn);
	}
	expect_nothing(quick);
}

/* Time stamps and fences change nothing else here, but keep a host off every short cut. */
static void the_short_cuts_do_what_the_general_path_does(void **state)
{
	uint64_t received = 0;

	(void)state;
	for (uint64_t run = 1; run <= 40; run++) {
		struct host *quick = polling_host();
		struct host *general = polling_host();
		uint64_t seed = run;

		general->send_cq.has_timestamps = true;
		general->recv_cq.has_timestamps = true;
		for (int step = 0; step < 300; step++) {
			uint64_t step_seed = 1 + random_below(&seed, UINT32_MAX);

			take_step(quick, step_seed, 0);
			take_step(general, step_seed, IBV_SEND_FENCE);
			assert_same_packets(quick, general);
			assert_same_completions(&quick->send_cq, &general->send_cq);
			assert_same_completions(&quick->recv_cq, &general->recv_cq);
			assert_memory_equal(quick->qp.header, general->qp.header,
					    sizeof(struct qp_header));
		}
		assert_memory_equal(quick->memory, general->memory, HOST_MEMORY);
		assert_guards_intact(quick);
		received += quick->counters[COUNTER_RDMA_RECVS];
		host_destroy(quick);
		host_destroy(general);
	}
	assert_true(received > 1000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_ack_rides_with_a_prompt_answer),
		cmocka_unit_test(anything_but_an_answer_sends_the_ack),
		cmocka_unit_test(one_miss_ends_the_habit),
		cmocka_unit_test(catching_up_takes_all_that_has_come),
		cmocka_unit_test(a_qp_can_be_reset_after_its_links_are_dropped),
		cmocka_unit_test(a_sleeping_peer_gets_its_ack_at_once),
		cmocka_unit_test(an_ack_is_found_although_its_holder_stops_or_dies),
		cmocka_unit_test(a_shown_ack_that_makes_no_sense_is_ignored),
		cmocka_unit_test(the_short_cuts_do_what_the_general_path_does),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

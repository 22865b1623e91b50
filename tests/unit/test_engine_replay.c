/* What an RC responder does with requests that come early, twice, or before it is ready. */
#include "tests/unit/scripted_peer.h"

enum {
	MTU = HOST_MTU,
	OPERANDS = sizeof(struct atomic_operands),
	PLACE = 4096,
	/* As host_connect() sets them. */
	RNR_TIMER = 8,
	RECORDS = 4,
};

#define PAYLOAD_WORD (UINT64_C(0x0101010101010101) * PAYLOAD_BYTE)

static const struct step small_write = { .operation = OP_WRITE_ONLY, 8, PLACE, 8 };
static const struct step addition = { .operation = OP_FETCH_ADD, OPERANDS, PLACE };

static int set_up(void **state)
{
	*state = responder_host(IBV_QPT_RC, false);
	return 0;
}

static int tear_down(void **state)
{
	expect_silence(*state);
	host_destroy(*state);
	return 0;
}

static uint64_t *word_of(const struct host *host)
{
	return (uint64_t *)(host->memory + PLACE);
}

static void a_gap_gets_one_nak_until_it_is_filled(void **state)
{
	struct host *host = *state;

	for (uint32_t gap = 0; gap < 2; gap++) {
		*word_of(host) = 0;
		peer_send(host, gap + 1, small_write);
		expect_reply(host, OP_ACKNOWLEDGE, SYNDROME_SEQUENCE, gap);
		peer_send(host, gap + PSN_WINDOW - 1, small_write);
		expect_silence(host);
		assert_untouched_outside(host, 0, 0);
		peer_send(host, gap, small_write);
		assert_int_equal(expect_reply(host, OP_ACKNOWLEDGE, SYNDROME_ACK, gap).msn,
				 gap + 1);
	}
	assert_int_equal(host->counters[COUNTER_OUT_OF_SEQ_REQUEST], 2);
}

static void a_request_that_finds_no_receive_is_taken_later(void **state)
{
	const struct step ending = { .operation = OP_WRITE_LAST_IMMEDIATE, 8 };
	struct host *host = *state;
	const struct cq_entry *entry;

	peer_send(host, 0, STEP(OP_WRITE_FIRST, MTU, PLACE, MTU + 8));
	peer_send(host, 1, ending);
	expect_reply(host, OP_ACKNOWLEDGE, SYNDROME_RNR | RNR_TIMER, 1);
	peer_send(host, 2, small_write);
	expect_silence(host);
	assert_untouched_outside(host, PLACE, MTU);

	host_post_recv(host, 1, 0, 0);
	peer_send(host, 1, ending);
	expect_reply(host, OP_ACKNOWLEDGE, SYNDROME_ACK, 1);
	entry = cq_take(&host->recv_cq);
	assert_true(entry && entry->byte_len == MTU + 8 && entry->flags == IBV_WC_WITH_IMM);
	assert_untouched_outside(host, PLACE, MTU + 8);
}

static void a_duplicate_send_or_write_is_only_acknowledged(void **state)
{
	const struct step send = { .operation = OP_SEND_ONLY, 8 };
	struct host *host = *state;

	host_post_recv(host, 1, PLACE, 8);
	host_post_recv(host, 2, PLACE, 8);
	peer_queue(host, 0, send);
	peer_queue(host, 1, small_write);
	peer_send(host, 2, STEP(OP_READ_REQUEST));
	expect_reply(host, OP_READ_RESPONSE_ONLY, SYNDROME_ACK, 2);
	*word_of(host) = 0;

	/* Not with the read's PSN, which would tell the peer that its answer was lost. */
	peer_send(host, 0, send);
	expect_reply(host, OP_ACKNOWLEDGE, SYNDROME_ACK, 1);
	peer_send(host, 1, small_write);
	expect_reply(host, OP_ACKNOWLEDGE, SYNDROME_ACK, 1);
	assert_untouched_outside(host, 0, 0);
	assert_int_equal(cq_pending(&host->recv_cq), 1);
	assert_int_equal(host->counters[COUNTER_DUPLICATE_REQUEST], 2);
}

static void read_from(struct host *host, uint32_t first, uint32_t count)
{
	static const uint8_t operations[] = { OP_READ_RESPONSE_FIRST, OP_READ_RESPONSE_MIDDLE,
					      OP_READ_RESPONSE_LAST };

	peer_send(host, first, STEP(OP_READ_REQUEST, 0, PLACE + first * MTU, count * MTU));
	for (uint32_t psn = first; psn < first + count; psn++) {
		assert_int_equal(expect_reply(host, operations[psn], SYNDROME_ACK, psn).msn, 1);
		assert_memory_equal(reply_payload, host->memory + PLACE + (size_t)psn * MTU, MTU);
	}
}

static void a_read_is_replayed_from_any_psn_in_any_order(void **state)
{
	static const uint32_t starts[] = { 0, 2, 1, 0 };
	struct host *host = *state;
	uint64_t seed = 1;

	for (size_t i = 0; i < ARRAY_SIZE(starts); i++) {
		random_fill(&seed, host->memory + PLACE, 3 * (size_t)MTU);
		read_from(host, starts[i], 3 - starts[i]);
	}
	assert_int_equal(host->counters[COUNTER_RX_READ_REQUESTS], 1);
}

static void a_duplicate_read_gets_no_more_than_the_original(void **state)
{
	struct host *host = *state;

	read_from(host, 0, 3);
	peer_send(host, 0, STEP(OP_READ_REQUEST, 0, PLACE, 3 * MTU + 1));
	peer_send(host, 0, STEP(OP_READ_REQUEST, 0, PLACE - 1, MTU));
	peer_send(host, 2, STEP(OP_READ_REQUEST, 0, PLACE + 2 * MTU, 2 * MTU));
	peer_send(host, 0, STEP(OP_READ_REQUEST, 0, PLACE, MTU, .key = HOST_KEY + 1));
	peer_send(host, 0, addition);
	assert_int_equal(host->counters[COUNTER_DUPLICATE_REQUEST], 5);
	assert_int_equal(host->qp.state, IBV_QPS_RTS);
}

static void an_empty_read_or_write_needs_no_key_the_first_time_or_later(void **state)
{
	struct host *host = *state;

	for (uint32_t key = 5; key < 7; key++) {
		peer_send(host, 0, STEP(OP_READ_REQUEST, 0, UINT64_MAX, 0, .key = key));
		assert_int_equal(expect_reply(host, OP_READ_RESPONSE_ONLY, SYNDROME_ACK, 0).length,
				 0);
	}
	host_post_recv(host, 1, 0, 0);
	peer_send(host, 1, STEP(OP_WRITE_ONLY_IMMEDIATE, 0, UINT64_MAX, 0, .key = 5));
	expect_reply(host, OP_ACKNOWLEDGE, SYNDROME_ACK, 1);
	assert_int_equal(receive_status(host), IBV_WC_SUCCESS);
}

static void a_replay_finds_that_its_key_was_withdrawn(void **state)
{
	struct host *host = *state;
	const struct step read = { .operation = OP_READ_REQUEST,
				   0,
				   PLACE,
				   8,
				   .key = host_bind(host, 0, PLACE, 8, IBV_ACCESS_REMOTE_READ) };

	peer_send(host, 0, read);
	expect_reply(host, OP_READ_RESPONSE_ONLY, SYNDROME_ACK, 0);
	host_post_send(
		host,
		(struct ibv_send_wr){ .opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = read.key }, 0,
		0);
	peer_send(host, 0, read);
	expect_reply(host, OP_ACKNOWLEDGE, SYNDROME_ACCESS, 0);
	assert_int_equal(host->qp.state, IBV_QPS_ERR);
	assert_int_equal(host_event(host), HOST_NO_EVENT);
}

static void a_replay_finds_that_its_right_was_withdrawn(void **state)
{
	const struct step read = { .operation = OP_READ_REQUEST, 0, PLACE, 8 };
	struct host *host = *state;

	peer_send(host, 0, read);
	expect_reply(host, OP_READ_RESPONSE_ONLY, SYNDROME_ACK, 0);
	host->region.access &= ~IBV_ACCESS_REMOTE_READ;
	peer_send(host, 0, read);
	expect_reply(host, OP_ACKNOWLEDGE, SYNDROME_ACCESS, 0);
}

static uint64_t add_at(struct host *host, uint32_t psn)
{
	peer_send(host, psn, addition);
	return expect_reply(host, OP_ATOMIC_ACKNOWLEDGE, SYNDROME_ACK, psn).original;
}

static void a_duplicate_atomic_gets_the_saved_value_while_its_record_lasts(void **state)
{
	struct host *host = *state;

	for (uint32_t psn = 0; psn <= RECORDS; psn++)
		assert_int_equal(add_at(host, psn), psn * PAYLOAD_WORD);
	for (uint32_t psn = RECORDS; psn > 0; psn--)
		assert_int_equal(add_at(host, psn), psn * PAYLOAD_WORD);
	peer_send(host, 0, addition);
	assert_int_equal(*word_of(host), (RECORDS + 1) * PAYLOAD_WORD);
	assert_untouched_outside(host, PLACE, ATOMIC_SIZE);
}

static void a_duplicate_atomic_write_or_flush_is_only_answered(void **state)
{
	const struct step steps[] = {
		{ .operation = OP_ATOMIC_WRITE, 8, PLACE, 8 },
		/* It takes one PSN, however long its range. */
		{ .operation = OP_FLUSH, 0, 0, HOST_MEMORY, FLUSH_PLACEMENTS },
		{ .operation = OP_FLUSH,
		  0,
		  UINT64_MAX,
		  9,
		  FLUSH_WHOLE_REGION << FLUSH_LEVEL_SHIFT | FLUSH_GLOBAL },
	};
	struct host *host = *state;

	for (int again = 0; again < 2; again++) {
		for (uint32_t psn = 0; psn < ARRAY_SIZE(steps); psn++) {
			peer_send(host, psn, steps[psn]);
			assert_int_equal(
				expect_reply(host, OP_READ_RESPONSE_ONLY, SYNDROME_ACK, psn).length,
				0);
		}
		assert_int_equal(*word_of(host), again ? 0 : PAYLOAD_WORD);
		*word_of(host) = 0;
		/* To execute any of them again would now be an error. */
		host->region.access = 0;
	}
}

static void an_atomic_does_not_overtake_a_read(void **state)
{
	struct host *host = *state;

	peer_queue(host, 0, STEP(OP_READ_REQUEST, 0, PLACE, 8));
	peer_send(host, 1, addition);
	expect_reply(host, OP_READ_RESPONSE_ONLY, SYNDROME_ACK, 0);
	assert_int_equal(reply_payload[0], 0);
	expect_reply(host, OP_ATOMIC_ACKNOWLEDGE, SYNDROME_ACK, 1);
}

#define CASE(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		CASE(a_gap_gets_one_nak_until_it_is_filled),
		CASE(a_request_that_finds_no_receive_is_taken_later),
		CASE(a_duplicate_send_or_write_is_only_acknowledged),
		CASE(a_read_is_replayed_from_any_psn_in_any_order),
		CASE(a_duplicate_read_gets_no_more_than_the_original),
		CASE(an_empty_read_or_write_needs_no_key_the_first_time_or_later),
		CASE(a_replay_finds_that_its_key_was_withdrawn),
		CASE(a_replay_finds_that_its_right_was_withdrawn),
		CASE(a_duplicate_atomic_gets_the_saved_value_while_its_record_lasts),
		CASE(a_duplicate_atomic_write_or_flush_is_only_answered),
		CASE(an_atomic_does_not_overtake_a_read),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Compare-and-swap, fetch-and-add and atomic write. */
#include "tests/system/rig/rig.h"

enum {
	WORD = sizeof(uint64_t),
	/* Where the word lies in the target's buffer. */
	PLACE = 64,
};

static struct pair atomic_pair(void **state)
{
	const struct shape shape = { .more_access = IBV_ACCESS_REMOTE_ATOMIC };
	struct path path = default_path;

	path.access |= IBV_ACCESS_REMOTE_ATOMIC;
	return connect_pair(make_pair(state, &shape), &path);
}

static uint64_t *word_at(const struct endpoint *endpoint, size_t offset)
{
	return (uint64_t *)(endpoint->buffer + offset);
}

/* Its result goes to the start of the buffer. */
static void prepare_atomic(struct request *request, const struct endpoint *from,
			   enum ibv_wr_opcode opcode, uint64_t compare_add, uint64_t swap)
{
	prepare(request, from, opcode, 1, 0, WORD);
	request->wr.wr.atomic.remote_addr = from->peer.buffer + PLACE;
	request->wr.wr.atomic.compare_add = compare_add;
	request->wr.wr.atomic.swap = swap;
	request->wr.wr.atomic.rkey = from->peer.rkey;
}

static uint64_t run_atomic(const struct endpoint *from, enum ibv_wr_opcode opcode,
			   uint64_t compare_add, uint64_t swap)
{
	struct request request;
	struct ibv_wc wc;

	prepare_atomic(&request, from, opcode, compare_add, swap);
	submit(from, &request);
	wc = expect_success(from->send_cq, 1);
	assert_int_equal(wc.opcode,
			 opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? IBV_WC_COMP_SWAP : IBV_WC_FETCH_ADD);
	assert_int_equal(wc.byte_len, WORD);
	return *word_at(from, 0);
}

static void assert_only_the_word_changed(const struct endpoint *target)
{
	assert_blank(target->buffer, PLACE);
	assert_blank(target->buffer + PLACE + WORD, target->size - PLACE - WORD);
}

static void an_atomic_returns_what_it_found(void **state)
{
	const uint64_t large = UINT64_C(0x1122334455667788);
	struct pair pair = atomic_pair(state);

	*word_at(pair.b, PLACE) = 5;
	assert_int_equal(run_atomic(pair.a, IBV_WR_ATOMIC_FETCH_AND_ADD, -7, 99), 5);
	assert_int_equal(run_atomic(pair.a, IBV_WR_ATOMIC_CMP_AND_SWP, (uint32_t)-2, 1),
			 (uint64_t)-2);
	assert_int_equal(run_atomic(pair.a, IBV_WR_ATOMIC_CMP_AND_SWP, -2, large), (uint64_t)-2);
	assert_int_equal(*word_at(pair.b, PLACE), large);
	assert_only_the_word_changed(pair.b);
	assert_blank(pair.a->buffer + WORD, pair.a->size - WORD);
}

struct race {
	uint64_t *word;
	bool over;
	uint64_t additions;
};

static void add_until_over(unsigned int index, void *argument)
{
	struct race *race = argument;

	(void)index;
	for (; !__atomic_load_n(&race->over, __ATOMIC_RELAXED); race->additions++)
		__atomic_fetch_add(race->word, 1, __ATOMIC_RELAXED);
}

static void no_addition_is_lost_in_a_race_with_the_cpu(void **state)
{
	enum {
		BURSTS = 300,
		BURST = 64
	};
	/* The two sides count in different halves of the word. */
	const uint64_t step = UINT64_C(1) << 48;
	struct pair pair = atomic_pair(state);
	struct race race = { .word = word_at(pair.b, PLACE) };
	struct request request;
	struct team *team;

	*race.word = 0;
	team = start_threads(1, add_until_over, &race);
	prepare_atomic(&request, pair.a, IBV_WR_ATOMIC_FETCH_AND_ADD, step, 0);
	for (int burst = 0; burst < BURSTS; burst++) {
		int count = 0;

		for (int i = 1; i <= BURST; i++) {
			request.wr.send_flags = i == BURST ? IBV_SEND_SIGNALED : 0;
			submit(pair.a, &request);
		}
		/* Polling the target too spares its thread a wait for the CPU. */
		for (int64_t end = now_ms() + PATIENCE_MS; !count && now_ms() < end;) {
			struct ibv_wc wc;

			assert_int_equal(ibv_poll_cq(pair.b->recv_cq, 1, &wc), 0);
			count = ibv_poll_cq(pair.a->send_cq, 1, &wc);
		}
		assert_int_equal(count, 1);
	}
	__atomic_store_n(&race.over, true, __ATOMIC_RELAXED);
	join_threads(team);
	assert_int_equal(*race.word, step * BURSTS * BURST + race.additions);
}

static void a_fenced_write_carries_the_result_of_an_atomic(void **state)
{
	struct pair pair = atomic_pair(state);
	struct request atomic, write;

	*word_at(pair.b, PLACE) = 41;
	prepare_atomic(&atomic, pair.a, IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 0);
	prepare(&write, pair.a, IBV_WR_RDMA_WRITE, 2, 0, WORD);
	write.wr.send_flags |= IBV_SEND_FENCE;
	atomic.wr.next = &write.wr;
	submit(pair.a, &atomic);
	expect_success(pair.a->send_cq, 1);
	expect_success(pair.a->send_cq, 2);
	assert_int_equal(*word_at(pair.b, 0), 41);
}

static void an_atomic_write_stores_one_word(void **state)
{
	struct pair pair = connected_pair(state, NULL);

	fill(pair.a->buffer + PLACE, WORD, 1);
	post(pair.a, IBV_WR_ATOMIC_WRITE, 1, PLACE, WORD);
	assert_int_equal(expect_success(pair.a->send_cq, 1).opcode, IBV_WC_ATOMIC_WRITE);
	post(pair.a, IBV_WR_ATOMIC_WRITE, 2, 0, WORD + 1);
	expect(pair.a->send_cq, 2, IBV_WC_LOC_LEN_ERR);
	assert_filled(pair.b->buffer + PLACE, WORD, 1);
	assert_only_the_word_changed(pair.b);
}

static void expect_refusal(struct pair pair, struct request *request, enum ibv_wc_status status,
			   enum ibv_event_type event)
{
	submit(pair.a, request);
	expect(pair.a->send_cq, 1, status);
	assert_ptr_equal(expect_event(pair.b->node, event).element.qp, pair.b->qp);
	assert_int_equal(state_of(pair.b), IBV_QPS_ERR);
	assert_blank(pair.a->buffer, pair.a->size);
	assert_blank(pair.b->buffer, pair.b->size);
}

static void a_crooked_address_is_an_invalid_request(void **state)
{
	struct pair pair = atomic_pair(state);
	struct request request;

	prepare_atomic(&request, pair.a, IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 0);
	request.wr.wr.atomic.remote_addr += WORD / 2;
	expect_refusal(pair, &request, IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR);
}

static void a_region_without_the_right_is_an_access_error(void **state)
{
	struct pair pair = atomic_pair(state);
	struct request request;

	prepare_atomic(&request, pair.a, IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 0);
	request.wr.wr.atomic.rkey = make_mr(pair.b->node, pair.b->buffer, KIB, FULL_ACCESS)->rkey;
	expect_refusal(pair, &request, IBV_WC_REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR);
}

static void a_result_needs_room_and_cannot_be_inline(void **state)
{
	struct pair pair = atomic_pair(state);
	struct request request;

	prepare_atomic(&request, pair.a, IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 0);
	request.wr.send_flags |= IBV_SEND_INLINE;
	assert_refused(try_post(pair.a, &request), EINVAL, "ibv_post_send", "inline");
	request.wr.send_flags = 0;
	request.sge.length--;
	submit(pair.a, &request);
	expect(pair.a->send_cq, 1, IBV_WC_LOC_LEN_ERR);
	assert_blank(pair.b->buffer, pair.b->size);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test_both_layouts(an_atomic_returns_what_it_found),
		rig_test(no_addition_is_lost_in_a_race_with_the_cpu),
		rig_test(a_fenced_write_carries_the_result_of_an_atomic),
		rig_test(an_atomic_write_stores_one_word),
		rig_test(a_crooked_address_is_an_invalid_request),
		rig_test(a_region_without_the_right_is_an_access_error),
		rig_test(a_result_needs_room_and_cannot_be_inline),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

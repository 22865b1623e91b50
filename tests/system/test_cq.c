/* Resizing a CQ, and the extended interface to one. */
#include <sched.h>
#include <time.h>

#include "tests/system/rig/rig.h"

enum {
	TIMESTAMPS =
		IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK,
	IN_FLIGHT = 16,
};

static struct pair pair_on(struct node *node, struct ibv_cq *send_cq, struct ibv_cq *recv_cq)
{
	const struct shape shape = { .send_cq = send_cq, .recv_cq = recv_cq };

	return connect_pair(pair_of(make_endpoint(node, &shape), make_endpoint(open_node(), NULL)),
			    &default_path);
}

/* Adds completions to a's receive CQ, and returns once they are there. */
static void complete(struct pair pair, uint64_t first_id, uint64_t count)
{
	for (uint64_t id = first_id; id < first_id + count; id++) {
		post_recv(pair.a, id, 0, 8);
		post(pair.b, IBV_WR_SEND, id, 0, 8);
		expect_success(pair.b->send_cq, id);
	}
}

static void a_resized_cq_keeps_its_entries_and_stays_armed(void **state)
{
	struct node *node = open_node();
	struct ibv_comp_channel *channel = make_channel(node);
	struct ibv_cq *cq = make_cq(node, 16, channel);
	struct pair pair = pair_on(node, NULL, cq);

	(void)state;
	complete(pair, 0, 12);
	for (uint64_t id = 0; id < 12; id++)
		expect_success(cq, id);
	/* These wrap around the ring. */
	complete(pair, 12, 16);
	assert_int_equal(ibv_req_notify_cq(cq, 0), 0);
	assert_int_equal(ibv_resize_cq(cq, 100), 0);
	assert_true(cq->cqe >= 100);
	complete(pair, 28, 40);
	assert_ptr_equal(next_cq_event(channel), cq);

	assert_refused(ibv_resize_cq(cq, 55), EINVAL, "ibv_resize_cq", "holds 56");
	assert_refused(ibv_resize_cq(cq, 0), EINVAL, "ibv_resize_cq", "1 to");
	assert_refused(ibv_resize_cq(cq, -1), EINVAL, "ibv_resize_cq", "1 to");
	assert_true(cq->cqe >= 100);
	for (uint64_t id = 12; id < 66; id++)
		expect_success(cq, id);
	assert_int_equal(ibv_resize_cq(cq, 2), 0);
	assert_int_equal(cq->cqe, 2);
	expect_success(cq, 66);
	expect_success(cq, 67);
	expect_nothing(cq);
}

static void datagrams_just_posted_count_as_pending(void **state)
{
	struct pair pair = connected_pair(state, &(struct shape){ .type = IBV_QPT_UD });

	for (uint64_t id = 0; id < 7; id++)
		post(pair.a, IBV_WR_SEND, id, 0, 8);
	assert_refused(ibv_resize_cq(pair.a->send_cq, 1), EINVAL, "ibv_resize_cq", "holds 7");
}

struct stream {
	struct endpoint *from;
	_Atomic bool over;
};

static void run_stream(unsigned int index, void *argument)
{
	struct stream *stream = argument;

	(void)index;
	for (uint64_t id = 0; !stream->over; id++) {
		post(stream->from, IBV_WR_RDMA_WRITE, id, 0, 8);
		if (id >= IN_FLIGHT - 1)
			expect_success(stream->from->send_cq, id - (IN_FLIGHT - 1));
	}
}

static void resizing_under_traffic_loses_nothing(void **state)
{
	struct stream stream = { connected_pair(state, NULL).a, false };
	struct team *team = start_threads(1, run_stream, &stream);

	for (int round = 0; round < 100; round++)
		assert_int_equal(ibv_resize_cq(stream.from->send_cq, IN_FLIGHT << round % 8), 0);
	stream.over = true;
	join_threads(team);
}

static int destroy_cq(void *cq)
{
	return ibv_destroy_cq(cq);
}

static struct ibv_cq_ex *make_cq_ex(const struct node *node, struct ibv_cq_init_attr_ex attr)
{
	struct ibv_cq_ex *cq = ibv_create_cq_ex(node->context, &attr);

	assert_non_null(cq);
	return defer(destroy_cq, cq);
}

static int start_poll(struct ibv_cq_ex *cq)
{
	return ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 });
}

static void await_poll(struct ibv_cq_ex *cq)
{
	int64_t deadline = now_ms() + PATIENCE_MS;
	int error;

	while ((error = start_poll(cq)) == ENOENT)
		assert_true(now_ms() < deadline);
	assert_int_equal(error, 0);
}

static void an_extended_poll_reads_each_field(void **state)
{
	struct node *node = open_node();
	struct ibv_cq_ex *cq = make_cq_ex(
		node, (struct ibv_cq_init_attr_ex){ .cqe = 8, .wc_flags = IBV_WC_STANDARD_FLAGS });
	struct pair pair = pair_on(node, NULL, ibv_cq_ex_to_cq(cq));
	struct request request;

	(void)state;
	assert_int_equal(start_poll(cq), ENOENT);
	post_recv(pair.a, 5, 0, 100);
	prepare(&request, pair.b, IBV_WR_SEND_WITH_IMM, 1, 0, 33);
	request.wr.imm_data = 0x01020304;
	submit(pair.b, &request);
	await_poll(cq);
	/* The entry stays readable while the program posts, and more arrive. */
	post_recv(pair.a, 6, 0, 100);
	post_recv(pair.a, 7, 0, 100);
	drop_to(pair.a, IBV_QPS_ERR);
	assert_true(cq->wr_id == 5 && cq->status == IBV_WC_SUCCESS);
	assert_int_equal(ibv_wc_read_opcode(cq), IBV_WC_RECV);
	assert_int_equal(ibv_wc_read_byte_len(cq), 33);
	assert_int_equal(ibv_wc_read_wc_flags(cq), IBV_WC_WITH_IMM);
	assert_int_equal(ibv_wc_read_imm_data(cq), 0x01020304);
	assert_int_equal(ibv_wc_read_qp_num(cq), pair.a->qp->qp_num);
	assert_int_equal(ibv_wc_read_src_qp(cq), pair.b->qp->qp_num);
	assert_int_equal(ibv_wc_read_vendor_err(cq) | ibv_wc_read_slid(cq) | ibv_wc_read_sl(cq) |
				 ibv_wc_read_dlid_path_bits(cq),
			 0);
	assert_int_equal(ibv_next_poll(cq), 0);
	assert_true(cq->wr_id == 6 && cq->status == IBV_WC_WR_FLUSH_ERR);
	ibv_end_poll(cq);
	expect(ibv_cq_ex_to_cq(cq), 7, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(start_poll(cq), ENOENT);
}

static uint64_t device_clock(struct ibv_context *context)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };

	assert_int_equal(ibv_query_rt_values_ex(context, &values), 0);
	assert_int_equal(values.comp_mask, IBV_VALUES_MASK_RAW_CLOCK);
	return values.raw_clock.tv_sec * NSEC_PER_SEC + values.raw_clock.tv_nsec;
}

static uint64_t wall_clock(void)
{
	struct timespec time;

	clock_gettime(CLOCK_REALTIME, &time);
	return time.tv_sec * NSEC_PER_SEC + time.tv_nsec;
}

static void a_timestamp_is_the_time_of_completion_not_of_polling(void **state)
{
	struct node *node = open_node();
	struct ibv_cq_ex *cq =
		make_cq_ex(node, (struct ibv_cq_init_attr_ex){ .cqe = 8, .wc_flags = TIMESTAMPS });
	struct pair pair = pair_on(node, NULL, ibv_cq_ex_to_cq(cq));
	uint64_t ticks[2], wall[2], best = 0;
	struct ibv_device_attr_ex device;

	(void)state;
	assert_int_equal(ibv_query_device_ex(node->context, NULL, &device), 0);
	assert_int_equal(device.hca_core_clock * 1000, NSEC_PER_SEC);
	assert_int_equal(device.completion_timestamp_mask, UINT64_MAX);
	wall[0] = wall_clock();
	ticks[0] = device_clock(node->context);
	complete(pair, 0, 1);
	ticks[1] = device_clock(node->context);
	wall[1] = wall_clock();
	complete(pair, 1, 1);

	await_poll(cq);
	assert_in_range(ibv_wc_read_completion_ts(cq), ticks[0], ticks[1]);
	/* A reading that is preempted comes out early, and the next one mends that. */
	for (int i = 0; i < 3; i++)
		best = ibv_wc_read_completion_wallclock_ns(cq);
	assert_in_range(best, wall[0], wall[1]);
	assert_int_equal(ibv_next_poll(cq), 0);
	assert_true(ibv_wc_read_completion_ts(cq) >= ticks[1]);
	assert_int_equal(ibv_next_poll(cq), ENOENT);
	ibv_end_poll(cq);
}

static void a_cq_that_ignores_overrun_keeps_the_newest(void **state)
{
	struct node *node = open_node();
	struct ibv_cq_ex *cq = make_cq_ex(node, (struct ibv_cq_init_attr_ex){
							.cqe = 4,
							.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
							.flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN |
								 IBV_CREATE_CQ_ATTR_SINGLE_THREADED,
						});
	struct pair pair = pair_on(node, NULL, ibv_cq_ex_to_cq(cq));

	(void)state;
	complete(pair, 0, 30);
	for (uint64_t id = 26; id < 30; id++) {
		await_poll(cq);
		assert_int_equal(cq->wr_id, id);
		ibv_end_poll(cq);
	}
	assert_int_equal(state_of(pair.a), IBV_QPS_RTS);
	assert_false(readable_within(node->context->async_fd, 0));
}

struct shared_poll {
	struct ibv_cq_ex *cq;
	_Atomic unsigned int seen[64];
};

static void poll_until_empty(unsigned int index, void *argument)
{
	struct shared_poll *shared = argument;

	(void)index;
	while (start_poll(shared->cq) == 0) {
		sched_yield();
		shared->seen[shared->cq->wr_id]++;
		ibv_end_poll(shared->cq);
	}
}

static void threads_take_turns_at_an_extended_poll(void **state)
{
	struct node *node = open_node();
	struct shared_poll shared = {
		.cq = make_cq_ex(node, (struct ibv_cq_init_attr_ex){ .cqe = 64 }),
	};

	(void)state;
	complete(pair_on(node, NULL, ibv_cq_ex_to_cq(shared.cq)), 0, ARRAY_SIZE(shared.seen));
	join_threads(start_threads(4, poll_until_empty, &shared));
	for (size_t i = 0; i < ARRAY_SIZE(shared.seen); i++)
		assert_int_equal(shared.seen[i], 1);
}

static void an_extended_cq_holds_its_parent_domain(void **state)
{
	struct node *node = open_node();
	struct ibv_pd *parent = ibv_alloc_parent_domain(
		node->context, &(struct ibv_parent_domain_init_attr){ .pd = node->pd });
	struct ibv_cq_ex *cq = make_cq_ex(node, (struct ibv_cq_init_attr_ex){
							.cqe = 1,
							.comp_mask = IBV_CQ_INIT_ATTR_MASK_PD,
							.parent_domain = parent,
						});

	(void)state;
	assert_refused(ibv_dealloc_pd(parent), EBUSY, "ibv_dealloc_pd", "parent domain");
	release(cq);
	assert_int_equal(ibv_dealloc_pd(parent), 0);
}

static void a_bad_extended_cq_is_refused(void **state)
{
	struct node *node = open_node();
	struct {
		struct ibv_cq_init_attr_ex attr;
		int error;
		const char *cause;
	} bad[] = {
		{ { .cqe = 0 }, EINVAL, "1 to" },
		{ { .cqe = 1, .comp_vector = node->context->num_comp_vectors }, EINVAL, "vector" },
		{ { .cqe = 1, .comp_mask = 4 }, EINVAL, "comp_mask" },
		{ { .cqe = 1, .wc_flags = IBV_WC_EX_WITH_CVLAN }, EOPNOTSUPP, "fields" },
		{ { .cqe = 1, .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS, .flags = 4 },
		  EOPNOTSUPP,
		  "flags" },
		{ { .cqe = 1, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD, .parent_domain = node->pd },
		  EINVAL,
		  "parent_domain" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_refused(errno_of(ibv_create_cq_ex(node->context, &bad[i].attr)),
			       bad[i].error, "ibv_create_cq_ex", bad[i].cause);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_resized_cq_keeps_its_entries_and_stays_armed),
		rig_test(datagrams_just_posted_count_as_pending),
		rig_test(resizing_under_traffic_loses_nothing),
		rig_test(an_extended_poll_reads_each_field),
		rig_test(a_timestamp_is_the_time_of_completion_not_of_polling),
		rig_test(a_cq_that_ignores_overrun_keeps_the_newest),
		rig_test(threads_take_turns_at_an_extended_poll),
		rig_test(an_extended_cq_holds_its_parent_domain),
		rig_test(a_bad_extended_cq_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

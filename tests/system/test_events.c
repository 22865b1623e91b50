/* Completion channels and asynchronous events. */
#include "tests/system/rig/rig.h"

#include <sched.h>

/* Side b receives on a channel, and has receives 0 to 7 posted. */
static struct pair watched_pair(struct ibv_comp_channel **ret_channel)
{
	struct node *node = open_node();
	struct shape shape = { .channel = *ret_channel = make_channel(node) };
	struct endpoint *b = make_endpoint(node, &shape);
	struct pair pair =
		connect_pair(pair_of(make_endpoint(open_node(), NULL), b), &default_path);

	for (int i = 0; i < 8; i++)
		post_recv(b, i, 0, 8);
	return pair;
}

static void send_with(const struct endpoint *from, unsigned int flags)
{
	struct request request;

	prepare(&request, from, IBV_WR_SEND, 1, 0, 8);
	request.wr.send_flags |= flags;
	submit(from, &request);
	expect_success(from->send_cq, 1);
}

static void each_arming_gives_one_event(void **state)
{
	struct ibv_comp_channel *channel;
	struct pair pair = watched_pair(&channel);

	(void)state;
	for (int i = 0; i < 6; i += 2) {
		send_with(pair.a, 0);
		expect_success(pair.b->recv_cq, i);
		assert_false(readable_within(channel->fd, QUIET_MS));

		assert_int_equal(ibv_req_notify_cq(pair.b->recv_cq, 0), 0);
		send_with(pair.a, 0);
		assert_ptr_equal(next_cq_event(channel), pair.b->recv_cq);
		expect_success(pair.b->recv_cq, i + 1);
	}
}

static void solicited_only_wakes_for_solicited_messages_and_errors(void **state)
{
	struct ibv_comp_channel *channel;
	struct pair pair = watched_pair(&channel);

	(void)state;
	assert_int_equal(ibv_req_notify_cq(pair.b->recv_cq, 1), 0);
	send_with(pair.a, 0);
	assert_false(readable_within(channel->fd, QUIET_MS));
	send_with(pair.a, IBV_SEND_SOLICITED);
	assert_ptr_equal(next_cq_event(channel), pair.b->recv_cq);
	expect_success(pair.b->recv_cq, 0);
	expect_success(pair.b->recv_cq, 1);

	assert_int_equal(ibv_req_notify_cq(pair.b->recv_cq, 1), 0);
	drop_to(pair.b, IBV_QPS_ERR);
	assert_ptr_equal(next_cq_event(channel), pair.b->recv_cq);
	expect(pair.b->recv_cq, 2, IBV_WC_WR_FLUSH_ERR);
}

static void non_blocking_descriptors_give_eagain(void **state)
{
	struct ibv_comp_channel *channel;
	struct pair pair = watched_pair(&channel);
	struct ibv_async_event event;
	struct ibv_cq *cq;
	void *context;

	(void)state;
	set_nonblocking(channel->fd);
	for (int i = 0; i < 2; i++) {
		assert_int_equal(ibv_req_notify_cq(pair.b->recv_cq, 0), 0);
		assert_int_equal(ibv_get_cq_event(channel, &cq, &context), -1);
		assert_int_equal(errno, EAGAIN);
		send_with(pair.a, 0);
		assert_ptr_equal(next_cq_event(channel), pair.b->recv_cq);
		expect_success(pair.b->recv_cq, i);
	}
	set_nonblocking(pair.b->node->context->async_fd);
	assert_int_equal(ibv_get_async_event(pair.b->node->context, &event), -1);
	assert_int_equal(errno, EAGAIN);
}

enum {
	CROWD = 32,
	ROUNDS = 300
};

/* Drains @at's CQ. Each message is answered with the next, so one lost wake-up stalls its QP. */
static unsigned int answer(const struct endpoint *at)
{
	unsigned int count = 0;
	struct ibv_wc wc;

	while (ibv_poll_cq(at->recv_cq, 1, &wc) == 1) {
		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		count++;
		if (wc.opcode != IBV_WC_RECV)
			continue;
		if (wc.wr_id + 1 < ROUNDS)
			post_recv(at, wc.wr_id + 1, 0, 8);
		post(at, IBV_WR_SEND, wc.wr_id, 64, 8);
	}
	return count;
}

static void serve_crowd(int socket, void *argument)
{
	struct node *node = open_node();
	struct ibv_comp_channel *channel = make_channel(node);
	struct endpoint *crowd[CROWD];

	(void)argument;
	for (int i = 0; i < CROWD; i++) {
		struct ibv_cq *cq = make_cq(node, 256, channel);

		crowd[i] = make_endpoint(node, &(struct shape){ .send_cq = cq, .recv_cq = cq });
		assert_int_equal(ibv_req_notify_cq(cq, 0), 0);
		post_recv(connect_over(socket, crowd[i], &default_path), 0, 0, 8);
	}
	for (unsigned int done = 0; done < 2 * CROWD * ROUNDS;) {
		struct ibv_cq *cq = next_cq_event(channel);

		assert_int_equal(ibv_req_notify_cq(cq, 0), 0);
		for (int i = 0; i < CROWD; i++)
			if (crowd[i]->recv_cq == cq)
				done += answer(crowd[i]);
	}
}

static void many_qps_on_one_channel_lose_no_wakeup(void **state)
{
	struct child *child = spawn(serve_crowd, NULL);
	struct node *node = open_node();
	struct endpoint *crowd[CROWD];
	uint64_t seed = 1;

	(void)state;
	for (int i = 0; i < CROWD; i++)
		crowd[i] = connect_over(child->socket, make_endpoint(node, NULL), &default_path);
	for (int round = 0; round < ROUNDS; round++) {
		for (int i = 0; i < CROWD; i++) {
			post_recv(crowd[i], round, 0, 8);
			post(crowd[i], IBV_WR_SEND, round, 64, 8);
			if (next_random(&seed) % 8 == 0)
				sched_yield();
		}
		for (int i = 0; i < CROWD; i++) {
			expect_success(crowd[i]->send_cq, round);
			expect_success(crowd[i]->recv_cq, round);
		}
	}
	join(child);
}

static void the_first_packet_in_rtr_establishes_communication(void **state)
{
	struct pair pair = make_pair(state, NULL);

	raise_to(pair.b, &default_path, IBV_QPS_RTR);
	raise_to(pair.a, &default_path, IBV_QPS_RTS);
	assert_delivers(pair.a, pair.b);
	assert_ptr_equal(expect_event(pair.b->node, IBV_EVENT_COMM_EST).element.qp, pair.b->qp);
	assert_delivers(pair.a, pair.b);
	assert_false(readable_within(pair.b->node->context->async_fd, QUIET_MS));
}

static void a_bad_rkey_raises_an_access_error_at_the_target(void **state)
{
	struct pair pair = connected_pair(state, NULL);

	pair.a->peer.rkey ^= 0x55;
	post(pair.a, IBV_WR_RDMA_WRITE, 1, 0, 8);
	assert_ptr_equal(expect_event(pair.b->node, IBV_EVENT_QP_ACCESS_ERR).element.qp,
			 pair.b->qp);
	expect(pair.a->send_cq, 1, IBV_WC_REM_ACCESS_ERR);
}

static void an_overrun_raises_a_cq_error(void **state)
{
	struct node *node = open_node();
	struct ibv_cq *cq = make_cq(node, 4, NULL);
	struct endpoint *b =
		make_endpoint(node, &(struct shape){ .recv_cq = cq, .depth = cq->cqe + 1 });
	struct endpoint *a = make_endpoint(open_node(), &(struct shape){ .depth = cq->cqe + 1 });

	(void)state;
	connect_pair(pair_of(a, b), &default_path);
	for (int i = 0; i <= cq->cqe; i++) {
		assert_false(readable_within(node->context->async_fd, 0));
		post_recv(b, i, 0, 0);
		post(a, IBV_WR_SEND, i, 0, 0);
		if (i < cq->cqe)
			expect_success(a->send_cq, i);
	}
	assert_ptr_equal(expect_event(node, IBV_EVENT_CQ_ERR).element.cq, cq);
	await_state(b, IBV_QPS_ERR);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(each_arming_gives_one_event),
		rig_test(solicited_only_wakes_for_solicited_messages_and_errors),
		rig_test(non_blocking_descriptors_give_eagain),
		rig_test(many_qps_on_one_channel_lose_no_wakeup),
		rig_test_both_layouts(the_first_packet_in_rtr_establishes_communication),
		rig_test_both_layouts(a_bad_rkey_raises_an_access_error_at_the_target),
		rig_test(an_overrun_raises_a_cq_error),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Send and receive queues: filling them, flushing them, and what they refuse. */
#include "tests/system/rig/rig.h"

#include <sys/param.h>

static const struct shape small = { .depth = 5 };

static int try_write(const struct endpoint *from, uint64_t wr_id, bool signalled)
{
	struct request request;

	prepare(&request, from, IBV_WR_RDMA_WRITE, wr_id, 0, 8);
	request.wr.send_flags = signalled ? IBV_SEND_SIGNALED : 0;
	return try_post(from, &request);
}

static void a_full_receive_queue_refuses_more(void **state)
{
	struct pair pair = connected_pair(state, &small);
	const uint32_t depth = pair.b->cap.max_recv_wr;

	assert_int_equal(depth, 8);
	for (uint32_t i = 0; i < depth; i++)
		post_recv(pair.b, i, 0, 0);
	assert_int_equal(try_post_recv(pair.b, 99, NULL, 0), ENOMEM);

	for (uint32_t i = 0; i < 3 * depth; i++) {
		post(pair.a, IBV_WR_SEND, i, 0, 0);
		expect_success(pair.a->send_cq, i);
		expect_success(pair.b->recv_cq, i);
		post_recv(pair.b, depth + i, 0, 0);
		assert_int_equal(try_post_recv(pair.b, 99, NULL, 0), ENOMEM);
	}
}

static void a_send_slot_is_free_once_its_completion_is_polled(void **state)
{
	struct pair pair = connected_pair(state, &small);
	const uint32_t depth = pair.a->cap.max_send_wr;

	assert_int_equal(depth, 8);
	for (uint32_t i = 0; i < depth; i++)
		assert_int_equal(try_write(pair.a, i, true), 0);
	/* Time for all of them to finish, which is not enough. */
	expect_nothing(pair.a->recv_cq);

	for (uint32_t i = 0; i < 3 * depth; i++) {
		assert_int_equal(try_write(pair.a, 99, true), ENOMEM);
		expect_success(pair.a->send_cq, i);
		assert_int_equal(try_write(pair.a, depth + i, true), 0);
	}
}

static void a_completion_frees_the_unsignalled_slots_before_it(void **state)
{
	struct pair pair = connected_pair(state, &small);
	const uint32_t depth = pair.a->cap.max_send_wr;

	for (int round = 0; round < 3; round++) {
		for (uint32_t i = 1; i <= depth; i++)
			assert_int_equal(try_write(pair.a, i, i == depth), 0);
		assert_int_equal(try_write(pair.a, 99, true), ENOMEM);
		expect_success(pair.a->send_cq, depth);
	}

	/* A program that never signals is stuck here as it would be on hardware. */
	for (uint32_t i = 0; i < depth; i++)
		assert_int_equal(try_write(pair.a, i, false), 0);
	expect_nothing(pair.a->send_cq);
	assert_int_equal(try_write(pair.a, 99, true), ENOMEM);
}

static void sq_sig_all_signals_everything(void **state)
{
	struct pair pair = connected_pair(state, &(struct shape){ .signal_all = true });

	assert_int_equal(try_write(pair.a, 1, false), 0);
	expect_success(pair.a->send_cq, 1);
}

static void a_chain_stops_at_the_first_request_that_does_not_fit(void **state)
{
	struct pair pair = connected_pair(state, &small);
	const uint32_t depth = pair.a->cap.max_send_wr;
	struct request *sends = scratch((depth + 2) * sizeof(*sends));
	struct ibv_recv_wr *recvs = scratch((depth + 2) * sizeof(*recvs)), *bad_recv = NULL;
	struct ibv_send_wr *bad_send = NULL;

	for (uint32_t i = 0; i < depth + 2; i++) {
		prepare(&sends[i], pair.a, IBV_WR_SEND, i, 0, 0);
		recvs[i].wr_id = i;
		if (i > 0) {
			sends[i - 1].wr.next = &sends[i].wr;
			recvs[i - 1].next = &recvs[i];
		}
	}
	assert_int_equal(ibv_post_recv(pair.b->qp, recvs, &bad_recv), ENOMEM);
	assert_ptr_equal(bad_recv, &recvs[depth]);
	assert_int_equal(ibv_post_send(pair.a->qp, &sends->wr, &bad_send), ENOMEM);
	assert_ptr_equal(bad_send, &sends[depth].wr);
	for (uint32_t i = 0; i < depth; i++) {
		expect_success(pair.a->send_cq, i);
		expect_success(pair.b->recv_cq, i);
	}
	assert_delivers(pair.a, pair.b);
}

static void malformed_requests_are_refused(void **state)
{
	struct pair pair = connected_pair(state, NULL);
	const int too_many = 1 + (int)MAX(pair.a->cap.max_send_sge, pair.a->cap.max_recv_sge);
	struct ibv_sge *sges = scratch(too_many * sizeof(*sges));
	struct request request;

	for (int i = 0; i < too_many; i++)
		sges[i] = sge_at(pair.a, i, 1);
	assert_int_equal(try_post_recv(pair.a, 1, sges, too_many), EINVAL);
	assert_int_equal(try_post_recv(pair.a, 1, sges, -1), EINVAL);

	prepare(&request, pair.a, IBV_WR_SEND, 1, 0, 0);
	request.wr.sg_list = sges;
	request.wr.num_sge = too_many;
	assert_int_equal(try_post(pair.a, &request), EINVAL);
	request.wr.num_sge = -1;
	assert_int_equal(try_post(pair.a, &request), EINVAL);

	prepare(&request, pair.a, IBV_WR_SEND, 1, 0, pair.a->cap.max_inline_data + 1);
	request.wr.send_flags |= IBV_SEND_INLINE;
	assert_int_equal(try_post(pair.a, &request), EINVAL);

	prepare(&request, pair.a, (enum ibv_wr_opcode)99, 1, 0, 8);
	assert_int_equal(try_post(pair.a, &request), EINVAL);

	assert_delivers(pair.a, pair.b);
	assert_delivers(pair.b, pair.a);
}

static void posting_too_early_is_refused(void **state)
{
	struct pair pair = make_pair(state, NULL);

	assert_int_equal(try_post_recv(pair.a, 1, NULL, 0), EINVAL);
	for (enum ibv_qp_state early = IBV_QPS_RESET; early < IBV_QPS_RTS; early++) {
		raise_to(pair.a, &default_path, early);
		assert_int_equal(try_write(pair.a, 1, true), EINVAL);
	}
	connect_pair(pair, &default_path);
	assert_delivers(pair.a, pair.b);
	assert_delivers(pair.b, pair.a);
}

/* Requests 0 to 3 on each queue. The peer has no receive, so the sends stay pending. */
static void leave_work_pending(const struct endpoint *at)
{
	struct request request;

	for (int i = 0; i < 4; i++) {
		post_recv(at, i, 0, 8);
		prepare(&request, at, IBV_WR_SEND, i, 0, 8);
		request.wr.send_flags = i % 2 ? IBV_SEND_SIGNALED : 0;
		submit(at, &request);
	}
}

static void error_flushes_everything_in_order(void **state)
{
	struct pair pair = connected_pair(state, NULL);

	leave_work_pending(pair.a);
	drop_to(pair.a, IBV_QPS_ERR);
	post_recv(pair.a, 4, 0, 8);
	assert_int_equal(try_write(pair.a, 4, false), 0);
	for (int i = 0; i <= 4; i++) {
		assert_int_equal(expect(pair.a->send_cq, i, IBV_WC_WR_FLUSH_ERR).qp_num,
				 pair.a->self.qpn);
		assert_int_equal(expect(pair.a->recv_cq, i, IBV_WC_WR_FLUSH_ERR).qp_num,
				 pair.a->self.qpn);
	}
	expect_nothing(pair.a->send_cq);
	expect_nothing(pair.a->recv_cq);
}

static void reconnect(struct pair pair)
{
	drop_to(pair.a, IBV_QPS_RESET);
	drop_to(pair.b, IBV_QPS_RESET);
	/* As on a wire, fresh PSNs keep a late packet of the old connection out of the new one. */
	pair.a->self.psn = (pair.a->self.psn + 5000) & 0xffffff;
	pair.b->self.psn = (pair.b->self.psn + 7000) & 0xffffff;
	connect_pair(pair_of(pair.a, pair.b), &default_path);
}

static void reset_discards_pending_work_and_empties_the_queues(void **state)
{
	struct pair pair = connected_pair(state, &small);

	leave_work_pending(pair.a);
	reconnect(pair);
	assert_delivers(pair.a, pair.b);
	assert_delivers(pair.b, pair.a);
	for (uint32_t i = 0; i < pair.a->cap.max_send_wr; i++)
		assert_int_equal(try_write(pair.a, i, true), 0);
	for (uint32_t i = 0; i < pair.a->cap.max_recv_wr; i++)
		post_recv(pair.a, i, 0, 0);
}

static void a_failed_qp_works_again_after_reset(void **state)
{
	struct pair pair = connected_pair(state, NULL);

	for (int round = 0; round < 3; round++) {
		pair.a->peer.rkey ^= 0x55;
		post(pair.a, IBV_WR_RDMA_WRITE, 1, 0, 8);
		expect(pair.a->send_cq, 1, IBV_WC_REM_ACCESS_ERR);
		reconnect(pair);
		assert_delivers(pair.a, pair.b);
		assert_delivers(pair.b, pair.a);
	}
}

static void a_reset_qp_can_take_another_peer(void **state)
{
	struct pair pair = connected_pair(state, NULL);

	assert_delivers(pair.a, pair.b);
	pair.b = make_endpoint(open_node(), NULL);
	reconnect(pair);
	assert_delivers(pair.a, pair.b);
	assert_delivers(pair.b, pair.a);
}

static void a_cq_outlives_a_qp_destroyed_with_work_pending(void **state)
{
	struct pair old = connected_pair(state, NULL), fresh;
	struct shape heir = { .send_cq = old.a->send_cq, .recv_cq = old.a->recv_cq };
	struct endpoint *peer = make_endpoint(old.b->node, NULL);

	leave_work_pending(old.a);
	release(old.a->qp);
	fresh = connect_pair(pair_of(make_endpoint(old.a->node, &heir), peer), &default_path);
	assert_delivers(fresh.a, fresh.b);
	assert_delivers(fresh.b, fresh.a);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test_both_layouts(a_full_receive_queue_refuses_more),
		rig_test_both_layouts(a_send_slot_is_free_once_its_completion_is_polled),
		rig_test_both_layouts(a_completion_frees_the_unsignalled_slots_before_it),
		rig_test(sq_sig_all_signals_everything),
		rig_test(a_chain_stops_at_the_first_request_that_does_not_fit),
		rig_test(malformed_requests_are_refused),
		rig_test(posting_too_early_is_refused),
		rig_test_both_layouts(error_flushes_everything_in_order),
		rig_test_both_layouts(reset_discards_pending_work_and_empties_the_queues),
		rig_test_both_layouts(a_failed_qp_works_again_after_reset),
		rig_test_both_layouts(a_reset_qp_can_take_another_peer),
		rig_test_both_layouts(a_cq_outlives_a_qp_destroyed_with_work_pending),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

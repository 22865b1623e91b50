/* UC, and the states that a send queue has to itself: SQE and SQD. */
#include "tests/system/rig/rig.h"

static const struct shape uc = { .type = IBV_QPT_UC, .size = 2 * MIB };

static void uc_sends_and_writes_at_any_length(void **state)
{
	static const size_t lengths[] = { 0, 1, MTU, MTU + 1, MIB + 3 };
	struct pair pair = connected_pair(state, &uc);

	for (size_t i = 0; i < 2 * ARRAY_SIZE(lengths); i++) {
		size_t length = lengths[i / 2];
		struct request request;
		struct ibv_wc wc;

		fill(pair.a->buffer, length, i);
		post_recv(pair.b, i, 0, i % 2 ? 0 : length);
		prepare(&request, pair.a, i % 2 ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_SEND_WITH_IMM,
			i, 0, length);
		request.wr.imm_data = i;
		submit(pair.a, &request);
		expect_success(pair.a->send_cq, i);
		wc = expect_success(pair.b->recv_cq, i);
		assert_int_equal(wc.byte_len, length);
		assert_int_equal(wc.imm_data, i);
		assert_int_equal(wc.wc_flags, IBV_WC_WITH_IMM);
		assert_filled(pair.b->buffer, length, i);
		assert_blank(pair.b->buffer + length, MTU);
	}
}

static void uc_has_no_operation_that_needs_an_answer(void **state)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD,
						      IBV_WR_ATOMIC_CMP_AND_SWP,
						      IBV_WR_ATOMIC_WRITE, IBV_WR_SEND_WITH_INV };
	struct pair pair = connected_pair(state, &uc);
	struct request request;

	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		prepare(&request, pair.a, opcodes[i], 1, 0, 8);
		assert_refused(try_post(pair.a, &request), EINVAL, "ibv_post_send", "opcode");
	}
}

static void uc_drops_what_the_target_refuses_and_goes_on(void **state)
{
	struct pair pair = connected_pair(state, &uc);

	fill(pair.a->buffer, MIB, 1);
	post_recv(pair.b, 9, MIB, 10);
	pair.a->peer.rkey++;
	post(pair.a, IBV_WR_RDMA_WRITE, 1, 0, MIB);
	post(pair.a, IBV_WR_SEND, 2, 0, 11);
	post(pair.a, IBV_WR_SEND, 3, 0, 10);
	for (int id = 1; id <= 3; id++)
		expect_success(pair.a->send_cq, id);
	assert_int_equal(expect_success(pair.b->recv_cq, 9).byte_len, 10);
	assert_blank(pair.b->buffer, MIB);
	assert_blank(pair.b->buffer + MIB + 10, MTU);
}

static void move_to(const struct endpoint *endpoint, enum ibv_qp_state state, int mask)
{
	struct ibv_qp_attr attr = { .qp_state = state, .en_sqd_async_notify = true };

	assert_int_equal(ibv_modify_qp(endpoint->qp, &attr, IBV_QP_STATE | mask), 0);
}

static void a_uc_send_that_fails_half_way_stops_only_the_send_queue(void **state)
{
	struct pair pair = connected_pair(state, &uc);
	struct ibv_sge pieces[] = { sge_at(pair.a, 0, MIB), sge_at(pair.a, 0, 1) };
	struct request request;

	/* The first part may still be arriving when b sends from the start of its buffer. */
	post_recv(pair.b, 9, MTU, pair.b->size - MTU);
	prepare(&request, pair.a, IBV_WR_SEND, 1, 0, 0);
	pieces[1].lkey++;
	request.wr.sg_list = pieces;
	request.wr.num_sge = ARRAY_SIZE(pieces);
	submit(pair.a, &request);
	post(pair.a, IBV_WR_SEND, 2, 0, 1);
	expect(pair.a->send_cq, 1, IBV_WC_LOC_PROT_ERR);
	expect(pair.a->send_cq, 2, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(state_of(pair.a), IBV_QPS_SQE);
	assert_delivers(pair.b, pair.a);

	move_to(pair.a, IBV_QPS_RTS, 0);
	post(pair.a, IBV_WR_SEND, 3, 0, 5);
	expect_success(pair.a->send_cq, 3);
	assert_int_equal(expect_success(pair.b->recv_cq, 9).byte_len, 5);
}

static bool is_draining(const struct endpoint *endpoint)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	assert_int_equal(ibv_query_qp(endpoint->qp, &attr, IBV_QP_STATE, &init), 0);
	assert_int_equal(attr.qp_state, IBV_QPS_SQD);
	return attr.sq_draining;
}

static void a_drain_waits_for_the_send_that_is_under_way(void **state)
{
	struct pair pair = connected_pair(state, NULL);

	assert_delivers(pair.a, pair.b);
	post(pair.a, IBV_WR_SEND, 1, 0, 8);
	move_to(pair.a, IBV_QPS_SQD, IBV_QP_EN_SQD_ASYNC_NOTIFY);
	post(pair.a, IBV_WR_RDMA_WRITE, 2, 0, 8);
	assert_true(is_draining(pair.a));
	post_recv(pair.b, 9, 0, 8);
	assert_ptr_equal(expect_event(pair.a->node, IBV_EVENT_SQ_DRAINED).element.qp, pair.a->qp);
	assert_false(is_draining(pair.a));
	expect_success(pair.a->send_cq, 1);
	expect_nothing(pair.a->send_cq);
	move_to(pair.a, IBV_QPS_RTS, 0);
	expect_success(pair.a->send_cq, 2);
}

static void a_drained_unreliable_qp_receives_but_holds_its_sends(void **state)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_UC, IBV_QPT_UD };

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		struct pair pair = connected_pair(state, &(struct shape){ .type = types[i] });

		move_to(pair.a, IBV_QPS_SQD, IBV_QP_EN_SQD_ASYNC_NOTIFY);
		expect_event(pair.a->node, IBV_EVENT_SQ_DRAINED);
		post_recv(pair.b, 9, MTU, MTU);
		post(pair.a, IBV_WR_SEND, 1, MTU, 8);
		assert_delivers(pair.b, pair.a);
		expect_nothing(pair.a->send_cq);
		move_to(pair.a, IBV_QPS_RTS, 0);
		expect_success(pair.a->send_cq, 1);
		expect_success(pair.b->recv_cq, 9);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test_both_layouts(uc_sends_and_writes_at_any_length),
		rig_test(uc_has_no_operation_that_needs_an_answer),
		rig_test(uc_drops_what_the_target_refuses_and_goes_on),
		rig_test(a_uc_send_that_fails_half_way_stops_only_the_send_queue),
		rig_test(a_drain_waits_for_the_send_that_is_under_way),
		rig_test(a_drained_unreliable_qp_receives_but_holds_its_sends),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

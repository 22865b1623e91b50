/* Each operation through the ibv_wr_* calls, on the transports that have it. */
#include "tests/system/rig/rig.h"

#include <fcntl.h>

enum {
	WORD = sizeof(uint64_t),
	LENGTH = 3 * MTU + 5,
	ALL_OPERATIONS = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
			 IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM |
			 IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
			 IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_LOCAL_INV |
			 IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_SEND_WITH_INV |
			 IBV_QP_EX_WITH_ATOMIC_WRITE,
};

static const struct shape capable = {
	.send_ops = ALL_OPERATIONS,
	.more_access = IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND,
};

static struct pair connect_with_atomics(struct pair pair)
{
	struct path path = default_path;

	path.access |= IBV_ACCESS_REMOTE_ATOMIC;
	return connect_pair(pair, &path);
}

static struct ibv_qp_ex *start(const struct endpoint *from)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(from->qp);

	ibv_wr_start(qp);
	qp->wr_id = 1;
	qp->wr_flags = IBV_SEND_SIGNALED;
	return qp;
}

static void set_data(const struct endpoint *from, size_t offset, size_t length, uint32_t srqn)
{
	const struct ibv_sge sge = sge_at(from, offset, length);
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(from->qp);

	if (srqn)
		ibv_wr_set_xrc_srqn(qp, srqn);
	ibv_wr_set_sge_list(qp, 1, &sge);
}

static void expect_done(const struct endpoint *from, enum ibv_wc_opcode opcode)
{
	assert_int_equal(expect_success(from->send_cq, 1).opcode, opcode);
}

/* One batch, in which each request builds on the one before. */
static void run_one_sided(const struct endpoint *from, uint32_t srqn)
{
	const uint64_t *results = (const uint64_t *)from->buffer;
	const struct address *to = &from->peer;
	struct ibv_qp_ex *qp = start(from);
	uint64_t value = 100;

	ibv_wr_atomic_write(qp, to->rkey, to->buffer, &value);
	if (srqn)
		ibv_wr_set_xrc_srqn(qp, srqn);
	/* The call has copied it. */
	value = 0;
	ibv_wr_atomic_fetch_add(qp, to->rkey, to->buffer, 20);
	set_data(from, 0, WORD, srqn);
	ibv_wr_atomic_cmp_swp(qp, to->rkey, to->buffer, 120, 7);
	set_data(from, WORD, WORD, srqn);
	ibv_wr_rdma_read(qp, to->rkey, to->buffer);
	set_data(from, 2 * (size_t)WORD, WORD, srqn);
	assert_int_equal(ibv_wr_complete(qp), 0);

	expect_done(from, IBV_WC_ATOMIC_WRITE);
	expect_done(from, IBV_WC_FETCH_ADD);
	expect_done(from, IBV_WC_COMP_SWAP);
	expect_done(from, IBV_WC_RDMA_READ);
	assert_int_equal(results[0], 100);
	assert_int_equal(results[1], 120);
	assert_int_equal(results[2], 7);
}

static void rc_runs_a_batch_of_atomics_in_order(void **state)
{
	run_one_sided(connect_with_atomics(make_pair(state, &capable)).a, 0);
}

static void xrc_uses_the_pd_and_cq_of_the_srq_that_is_named(void **state)
{
	struct node *node = open_node(), *other = sibling_node(node);
	struct ibv_xrcd *xrcd = try_open_xrcd(node, -1, O_CREAT);
	struct endpoint *owner = make_endpoint(other, &capable);
	struct ibv_srq *srq = make_xrc_srq(other, xrcd, owner->recv_cq);
	struct endpoint *target = make_xrc_endpoint(node, xrcd);
	uint32_t stranger = number_of(make_xrc_srq(node, xrcd, target->recv_cq));
	struct shape shape = capable;
	struct endpoint *from;
	struct ibv_qp_ex *qp;

	(void)state;
	shape.type = IBV_QPT_XRC_SEND;
	from = connect_with_atomics(pair_of(make_endpoint(open_node(), &shape), target)).a;
	from->peer.buffer = owner->self.buffer;
	from->peer.rkey = owner->self.rkey;
	run_one_sided(from, number_of(srq));

	fill(from->buffer, LENGTH, 1);
	post_shared(srq, owner, 5, 0, LENGTH);
	qp = start(from);
	ibv_wr_send(qp);
	set_data(from, 0, LENGTH, number_of(srq));
	ibv_wr_rdma_write(qp, from->peer.rkey, from->peer.buffer + LENGTH);
	set_data(from, 0, LENGTH, stranger);
	assert_int_equal(ibv_wr_complete(qp), 0);
	expect_done(from, IBV_WC_SEND);
	expect(from->send_cq, 1, IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(expect_success(owner->recv_cq, 5).qp_num, target->self.qpn);
	assert_filled(owner->buffer, LENGTH, 1);
	assert_blank(owner->buffer + LENGTH, LENGTH);
}

static int destroy_window(void *window)
{
	return ibv_dealloc_mw(window);
}

/* Returns the key. */
static uint32_t bind_new_window(const struct endpoint *at)
{
	struct ibv_mw *window = defer(destroy_window, ibv_alloc_mw(at->node->pd, IBV_MW_TYPE_2));
	const struct ibv_mw_bind_info info = { at->mr, at->self.buffer, LENGTH,
					       IBV_ACCESS_REMOTE_WRITE };
	uint32_t key = ibv_inc_rkey(window->rkey);
	struct ibv_qp_ex *qp = start(at);

	ibv_wr_bind_mw(qp, window, key, &info);
	assert_int_equal(ibv_wr_complete(qp), 0);
	expect_done(at, IBV_WC_BIND_MW);
	return key;
}

static void write_through(struct endpoint *from, uint32_t key, enum ibv_wc_status status)
{
	from->peer.rkey = key;
	post(from, IBV_WR_RDMA_WRITE, 9, 0, LENGTH);
	expect(from->send_cq, 9, status);
}

static void send_invalidating(struct pair pair, uint32_t key)
{
	struct ibv_qp_ex *qp = start(pair.a);

	post_recv(pair.b, 2, LENGTH, LENGTH);
	ibv_wr_send_inv(qp, key);
	set_data(pair.a, 0, LENGTH, 0);
	assert_int_equal(ibv_wr_complete(qp), 0);
}

static void a_send_invalidates_a_window(void **state)
{
	struct pair pair = connected_pair(state, &capable);
	uint32_t key = bind_new_window(pair.b);
	struct ibv_wc wc;

	write_through(pair.a, key, IBV_WC_SUCCESS);
	fill(pair.a->buffer, LENGTH, 1);
	send_invalidating(pair, key);
	expect_done(pair.a, IBV_WC_SEND);
	wc = expect_success(pair.b->recv_cq, 2);
	assert_int_equal(wc.wc_flags, IBV_WC_WITH_INV);
	assert_int_equal(wc.invalidated_rkey, key);
	assert_filled(pair.b->buffer + LENGTH, LENGTH, 1);
	write_through(pair.a, key, IBV_WC_REM_ACCESS_ERR);
	assert_blank(pair.b->buffer, LENGTH);
}

static void a_send_that_cannot_invalidate_fails_at_both_ends(void **state)
{
	struct pair pair = connected_pair(state, &capable);

	send_invalidating(pair, pair.b->self.rkey);
	expect(pair.a->send_cq, 1, IBV_WC_REM_INV_REQ_ERR);
	expect(pair.b->recv_cq, 2, IBV_WC_REM_INV_REQ_ERR);
}

static void invalidate(const struct endpoint *at, uint32_t key)
{
	struct ibv_qp_ex *qp = start(at);

	ibv_wr_local_inv(qp, key);
	assert_int_equal(ibv_wr_complete(qp), 0);
}

static void a_window_is_invalidated_locally(void **state)
{
	struct pair pair = connected_pair(state, &capable);
	uint32_t key = bind_new_window(pair.b);

	invalidate(pair.b, key);
	expect_done(pair.b, IBV_WC_LOCAL_INV);
	write_through(pair.a, key, IBV_WC_REM_ACCESS_ERR);
}

static void a_region_cannot_be_invalidated(void **state)
{
	struct pair pair = connected_pair(state, &capable);

	invalidate(pair.b, pair.b->self.rkey);
	expect(pair.b->send_cq, 1, IBV_WC_MW_BIND_ERR);
	assert_int_equal(state_of(pair.b), IBV_QPS_ERR);
}

static void pieces_replace_inline_data_but_not_an_atomic_writes_value(void **state)
{
	struct pair pair = connect_with_atomics(make_pair(state, &capable));
	uint64_t value = UINT64_C(0x0123456789abcdef);
	struct ibv_qp_ex *qp = start(pair.a);

	fill(pair.a->buffer, LENGTH, 1);
	ibv_wr_rdma_write(qp, pair.b->self.rkey, pair.b->self.buffer);
	ibv_wr_set_inline_data(qp, &value, WORD);
	set_data(pair.a, 0, LENGTH, 0);
	assert_int_equal(ibv_wr_complete(qp), 0);
	expect_success(pair.a->send_cq, 1);
	assert_filled(pair.b->buffer, LENGTH, 1);

	ibv_wr_atomic_write(start(pair.a), pair.b->self.rkey, pair.b->self.buffer, &value);
	set_data(pair.a, 0, WORD, 0);
	assert_int_equal(ibv_wr_complete(qp), 0);
	expect_success(pair.a->send_cq, 1);
	assert_memory_equal(pair.b->buffer, &value, WORD);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(rc_runs_a_batch_of_atomics_in_order),
		rig_test(xrc_uses_the_pd_and_cq_of_the_srq_that_is_named),
		rig_test(a_send_invalidates_a_window),
		rig_test(a_send_that_cannot_invalidate_fails_at_both_ends),
		rig_test(a_window_is_invalidated_locally),
		rig_test(a_region_cannot_be_invalidated),
		rig_test(pieces_replace_inline_data_but_not_an_atomic_writes_value),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

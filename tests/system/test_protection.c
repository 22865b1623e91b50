/* Keys, ranges and rights: a request that breaks one fails, and changes no byte it should not. */
#include "tests/system/rig/rig.h"

enum {
	GUARD = 8 * KIB,
	WINDOW = 16 * KIB
};

enum flaw {
	UNKNOWN_KEY,
	DEREGISTERED,
	OTHER_PD,
	OTHER_CONTEXT,
	MISSING_RIGHT,
	STARTS_BEFORE,
	ENDS_AFTER,
	LIES_AFTER,
	WRAPS_AROUND,
	FLAWS,
};

/* One packet, and several. */
static const uint32_t lengths[] = { 16, 3 * MTU };

/* Registers a window in the middle of @owner's buffer, and returns a flawed reference to it. */
static struct ibv_sge flawed(const struct endpoint *owner, enum flaw flaw, uint32_t length,
			     unsigned int right)
{
	const struct node *node = flaw == OTHER_PD	  ? sibling_node(owner->node)
				  : flaw == OTHER_CONTEXT ? open_node()
							  : owner->node;
	const bool local = !(right & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE));
	unsigned int access = FULL_ACCESS;
	struct ibv_sge sge;
	struct ibv_mr *mr;

	if (flaw == MISSING_RIGHT)
		access = local ? IBV_ACCESS_REMOTE_READ : FULL_ACCESS & ~right;
	mr = make_mr(node, owner->buffer + GUARD, WINDOW, access);
	sge = (struct ibv_sge){ (uintptr_t)mr->addr, length, local ? mr->lkey : mr->rkey };

	switch (flaw) {
	case UNKNOWN_KEY:
		sge.lkey ^= 0x55;
		break;
	case DEREGISTERED:
		release(mr);
		break;
	case STARTS_BEFORE:
		sge.addr--;
		break;
	case ENDS_AFTER:
		sge.addr += WINDOW - length + 1;
		break;
	case LIES_AFTER:
		sge.addr += WINDOW;
		break;
	case WRAPS_AROUND:
		sge.addr = UINT64_MAX - 7;
		break;
	default:
		break;
	}
	return sge;
}

/* Runs @check with each flaw and length, on a fresh pair. */
static void for_each_flaw(void **state, void (*check)(struct pair, enum flaw, uint32_t length))
{
	for (enum flaw flaw = 0; flaw < FLAWS; flaw++) {
		for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
			print_message("flaw %d, %u bytes\n", flaw, lengths[i]);
			check(connected_pair(state, NULL), flaw, lengths[i]);
			assert_int_equal(rig_teardown(state), 0);
		}
	}
}

/* @request fails with @status, and takes its QP and the next request with it. */
static void assert_fails(const struct endpoint *from, struct request *request,
			 enum ibv_wc_status status)
{
	submit(from, request);
	post(from, IBV_WR_RDMA_WRITE, request->wr.wr_id + 1, 0, 8);
	assert_int_equal(expect(from->send_cq, request->wr.wr_id, status).qp_num, from->self.qpn);
	expect(from->send_cq, request->wr.wr_id + 1, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(state_of(from), IBV_QPS_ERR);
}

static void check_remote_access(struct pair pair, enum ibv_wr_opcode opcode, struct ibv_sge target)
{
	struct request request;

	prepare(&request, pair.a, opcode, 1, 0, target.length);
	request.wr.wr.rdma.remote_addr = target.addr;
	request.wr.wr.rdma.rkey = target.lkey;
	fill(pair.a->buffer, pair.a->size, 1);
	assert_fails(pair.a, &request, IBV_WC_REM_ACCESS_ERR);
	await_state(pair.b, IBV_QPS_ERR);
	assert_filled(pair.a->buffer, pair.a->size, 1);
	assert_blank(pair.b->buffer, pair.b->size);
}

static void check_write_target(struct pair pair, enum flaw flaw, uint32_t length)
{
	check_remote_access(pair, IBV_WR_RDMA_WRITE,
			    flawed(pair.b, flaw, length, IBV_ACCESS_REMOTE_WRITE));
}

static void a_write_to_a_bad_target_fails(void **state)
{
	for_each_flaw(state, check_write_target);
}

static void check_read_source(struct pair pair, enum flaw flaw, uint32_t length)
{
	check_remote_access(pair, IBV_WR_RDMA_READ,
			    flawed(pair.b, flaw, length, IBV_ACCESS_REMOTE_READ));
}

static void a_read_from_a_bad_source_fails(void **state)
{
	for_each_flaw(state, check_read_source);
}

static void check_send_source(struct pair pair, enum flaw flaw, uint32_t length)
{
	const bool on_a_wire = pair.a->self.gid[GID_IPV4].global.interface_id !=
			       pair.b->self.gid[GID_IPV4].global.interface_id;
	/* There, the packets before the one with the flaw have left. */
	const size_t sent = on_a_wire && flaw == ENDS_AFTER && length > MTU ? length - MTU : 0;
	struct request request;

	/* Reading one's own region takes no right. */
	if (flaw == MISSING_RIGHT)
		return;
	fill(pair.a->buffer, pair.a->size, 1);
	post_recv(pair.b, 1, 0, length);
	prepare(&request, pair.a, IBV_WR_SEND, 1, 0, length);
	request.sge = flawed(pair.a, flaw, length, 0);
	assert_fails(pair.a, &request, IBV_WC_LOC_PROT_ERR);
	assert_int_equal(state_of(pair.b), IBV_QPS_RTS);
	assert_blank(pair.b->buffer + sent, pair.b->size - sent);
}

static void a_send_from_a_bad_source_fails(void **state)
{
	for_each_flaw(state, check_send_source);
}

static void assert_blank_around_window(const struct endpoint *owner)
{
	assert_blank(owner->buffer, GUARD);
	assert_blank(owner->buffer + GUARD + WINDOW, owner->size - GUARD - WINDOW);
}

/* Hardware may fill the part of a buffer that is in range before it meets the part that is not. */
static void assert_unharmed(const struct endpoint *owner, enum flaw flaw)
{
	if (flaw == ENDS_AFTER)
		assert_blank_around_window(owner);
	else
		assert_blank(owner->buffer, owner->size);
}

static void check_read_target(struct pair pair, enum flaw flaw, uint32_t length)
{
	struct request request;

	fill(pair.b->buffer, pair.b->size, 1);
	prepare(&request, pair.a, IBV_WR_RDMA_READ, 1, GUARD, length);
	request.sge = flawed(pair.a, flaw, length, IBV_ACCESS_LOCAL_WRITE);
	assert_fails(pair.a, &request, IBV_WC_LOC_PROT_ERR);
	assert_unharmed(pair.a, flaw);
}

static void a_read_into_a_bad_target_fails(void **state)
{
	for_each_flaw(state, check_read_target);
}

static void check_receive_target(struct pair pair, enum flaw flaw, uint32_t length)
{
	struct ibv_sge sge = flawed(pair.b, flaw, length, IBV_ACCESS_LOCAL_WRITE);
	struct request request;

	assert_int_equal(try_post_recv(pair.b, 5, &sge, 1), 0);
	post_recv(pair.b, 6, 0, length);
	fill(pair.a->buffer, length, 1);
	prepare(&request, pair.a, IBV_WR_SEND, 1, 0, length);
	assert_fails(pair.a, &request, IBV_WC_REM_OP_ERR);
	expect(pair.b->recv_cq, 5, IBV_WC_LOC_QP_OP_ERR);
	expect(pair.b->recv_cq, 6, IBV_WC_WR_FLUSH_ERR);
	assert_unharmed(pair.b, flaw);
}

static void a_receive_into_a_bad_target_fails(void **state)
{
	for_each_flaw(state, check_receive_target);
}

static void a_send_longer_than_its_receive_fails(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		struct pair pair = connected_pair(state, NULL);
		struct request request;

		fill(pair.a->buffer, pair.a->size, 1);
		post_recv(pair.b, 5, 0, lengths[i]);
		prepare(&request, pair.a, IBV_WR_SEND, 1, 0, lengths[i] + 1);
		assert_fails(pair.a, &request, IBV_WC_REM_INV_REQ_ERR);
		expect(pair.b->recv_cq, 5, IBV_WC_REM_INV_REQ_ERR);
		await_state(pair.b, IBV_QPS_ERR);
		assert_blank(pair.b->buffer + lengths[i], pair.b->size - lengths[i]);
	}
}

static void the_access_flags_of_the_qp_count_too(void **state)
{
	static const struct {
		enum ibv_wr_opcode opcode;
		unsigned int access;
	} denials[] = {
		{ IBV_WR_RDMA_WRITE, IBV_ACCESS_REMOTE_READ },
		{ IBV_WR_RDMA_READ, IBV_ACCESS_REMOTE_WRITE },
	};

	for (size_t i = 0; i < ARRAY_SIZE(denials); i++) {
		struct path path = default_path;
		struct request request;
		struct pair pair;

		path.access = denials[i].access;
		pair = connect_pair(make_pair(state, NULL), &path);
		fill(pair.a->buffer, 100, 1);
		prepare(&request, pair.a, denials[i].opcode, 1, 0, 100);
		assert_fails(pair.a, &request, IBV_WC_REM_INV_REQ_ERR);
		assert_filled(pair.a->buffer, 100, 1);
		assert_blank(pair.b->buffer, pair.b->size);
	}
}

static void a_region_can_be_used_from_its_first_byte_to_its_last(void **state)
{
	struct pair pair = connected_pair(state, NULL);

	pair.a->mr = make_mr(pair.a->node, pair.a->buffer + GUARD, WINDOW, 0);
	pair.a->peer.rkey =
		make_mr(pair.b->node, pair.b->buffer + GUARD, WINDOW, FULL_ACCESS)->rkey;
	fill(pair.a->buffer + GUARD, WINDOW, 1);
	post(pair.a, IBV_WR_RDMA_WRITE, 1, GUARD, WINDOW);
	expect_success(pair.a->send_cq, 1);
	assert_filled(pair.b->buffer + GUARD, WINDOW, 1);
	assert_blank_around_window(pair.b);
}

static void requests_before_a_bad_one_succeed_and_it_is_reported_unasked(void **state)
{
	for (int remote = 0; remote < 2; remote++) {
		struct pair pair = connected_pair(state, NULL);
		struct request good, bad;

		fill(pair.a->buffer, WINDOW, 1);
		prepare(&good, pair.a, IBV_WR_RDMA_WRITE, 1, 0, WINDOW);
		prepare(&bad, pair.a, IBV_WR_RDMA_WRITE, 2, 0, 8);
		good.wr.next = &bad.wr;
		bad.wr.send_flags = 0;
		*(remote ? &bad.wr.wr.rdma.rkey : &bad.sge.lkey) ^= 0x55;
		submit(pair.a, &good);
		expect_success(pair.a->send_cq, 1);
		expect(pair.a->send_cq, 2, remote ? IBV_WC_REM_ACCESS_ERR : IBV_WC_LOC_PROT_ERR);
		assert_filled(pair.b->buffer, WINDOW, 1);
	}
}

static void a_key_that_has_been_used_dies_with_its_region(void **state)
{
	struct pair pair = connected_pair(state, NULL);
	struct ibv_sge target = { pair.b->self.buffer, 8, pair.b->self.rkey };

	post(pair.a, IBV_WR_RDMA_WRITE, 1, 0, 8);
	expect_success(pair.a->send_cq, 1);
	release(pair.b->mr);
	make_mr(pair.b->node, pair.b->buffer, pair.b->size, FULL_ACCESS);
	check_remote_access(pair, IBV_WR_RDMA_WRITE, target);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test_both_layouts(a_write_to_a_bad_target_fails),
		rig_test_both_layouts(a_read_from_a_bad_source_fails),
		rig_test_both_layouts(a_send_from_a_bad_source_fails),
		rig_test_both_layouts(a_read_into_a_bad_target_fails),
		rig_test_both_layouts(a_receive_into_a_bad_target_fails),
		rig_test_both_layouts(a_send_longer_than_its_receive_fails),
		rig_test_both_layouts(the_access_flags_of_the_qp_count_too),
		rig_test_both_layouts(a_region_can_be_used_from_its_first_byte_to_its_last),
		rig_test_both_layouts(requests_before_a_bad_one_succeed_and_it_is_reported_unasked),
		rig_test_both_layouts(a_key_that_has_been_used_dies_with_its_region),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

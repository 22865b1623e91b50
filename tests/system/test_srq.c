/* Shared receive queues: their sizes, limits, events and lifetime. */
#include "tests/system/rig/rig.h"

#include <stdatomic.h>

enum {
	DEPTH = 8,
	LENGTH = 100,
	ROOM = 256,
};

/* Side b receives from the SRQ. */
static struct pair pair_on(struct ibv_srq *srq, struct node *node, enum ibv_qp_type type)
{
	struct endpoint *a = make_endpoint(node, &(struct shape){ .type = type });
	struct endpoint *b = make_endpoint(node, &(struct shape){ .type = type, .srq = srq });

	return connect_pair(pair_of(a, b), &default_path);
}

/* Sends a message, which has to take the receive with this id. */
static void consume(struct pair pair, uint64_t wr_id)
{
	post(pair.a, IBV_WR_SEND, wr_id, 0, LENGTH);
	assert_int_equal(expect_success(pair.b->recv_cq, wr_id).qp_num, pair.b->self.qpn);
	expect_success(pair.a->send_cq, wr_id);
}

static struct ibv_srq_attr query(struct ibv_srq *srq)
{
	struct ibv_srq_attr attr;

	assert_int_equal(ibv_query_srq(srq, &attr), 0);
	return attr;
}

static int modify(struct ibv_srq *srq, int mask, uint32_t max_wr, uint32_t limit)
{
	return ibv_modify_srq(srq, &(struct ibv_srq_attr){ max_wr, 0, limit }, mask);
}

static void qps_of_every_type_share_one_queue_in_order(void **state)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };
	struct node *node = open_node(), *other_pd = sibling_node(node);
	struct endpoint *pool = make_endpoint(other_pd, NULL);
	struct ibv_srq *srq = make_srq(other_pd, DEPTH);

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(types); i++)
		post_shared(srq, pool, i, i * ROOM, ROOM);
	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		struct pair pair = pair_on(srq, node, types[i]);

		fill(pair.a->buffer, LENGTH, i);
		consume(pair, i);
		assert_filled(pool->buffer + i * ROOM + (types[i] == IBV_QPT_UD ? GRH_SIZE : 0),
			      LENGTH, i);
	}
}

static void a_qp_with_an_srq_has_no_queue_of_its_own(void **state)
{
	struct node *node = open_node();
	struct ibv_srq *srq = make_srq(node, DEPTH);
	struct pair pair = pair_on(srq, node, IBV_QPT_RC);
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;
	struct ibv_qp *qp;

	(void)state;
	assert_int_equal(ibv_query_qp(pair.b->qp, &attr, IBV_QP_CAP, &init), 0);
	assert_ptr_equal(init.srq, srq);
	assert_int_equal(init.cap.max_recv_wr, 0);
	assert_refused(try_post_recv(pair.b, 1, NULL, 0), EINVAL, "ibv_post_recv", "SRQ");

	init.cap.max_recv_wr = init.cap.max_recv_sge = UINT32_MAX;
	qp = ibv_create_qp(node->pd, &init);
	assert_non_null(qp);
	assert_int_equal(ibv_destroy_qp(qp), 0);
	init.srq = make_srq(open_node(), DEPTH);
	assert_refused(errno_of(ibv_create_qp(node->pd, &init)), EINVAL, "ibv_create_qp",
		       "another context");
}

static void sizes_are_granted_up_to_the_limits(void **state)
{
	struct node *node = open_node();
	struct ibv_device_attr device;
	struct ibv_srq_init_attr init;
	struct ibv_srq *srq;

	(void)state;
	assert_int_equal(ibv_query_device(node->context, &device), 0);
	assert_true(device.max_srq > 0 && device.device_cap_flags & IBV_DEVICE_SRQ_RESIZE);
	init = (struct ibv_srq_init_attr){ node, { device.max_srq_wr - 1, device.max_srq_sge, 5 } };
	srq = ibv_create_srq(node->pd, &init);
	assert_non_null(srq);
	assert_ptr_equal(srq->srq_context, node);
	assert_int_equal(init.attr.max_wr, device.max_srq_wr);
	assert_int_equal(query(srq).max_wr, device.max_srq_wr);
	assert_int_equal(query(srq).max_sge, device.max_srq_sge);
	assert_int_equal(query(srq).srq_limit, 0);
	assert_int_equal(ibv_destroy_srq(srq), 0);

	init.attr = (struct ibv_srq_attr){ 0, 1, 0 };
	assert_refused(errno_of(ibv_create_srq(node->pd, &init)), EINVAL, "ibv_create_srq",
		       "max_wr");
	init.attr.max_wr = device.max_srq_wr + 1;
	assert_refused(errno_of(ibv_create_srq(node->pd, &init)), EINVAL, "ibv_create_srq",
		       "max_wr");
	init.attr = (struct ibv_srq_attr){ 1, device.max_srq_sge + 1, 0 };
	assert_refused(errno_of(ibv_create_srq(node->pd, &init)), EINVAL, "ibv_create_srq",
		       "max_sge");
}

static void a_chain_stops_at_the_first_receive_that_does_not_fit(void **state)
{
	struct node *node = open_node();
	struct ibv_srq *srq = make_srq(node, DEPTH);
	struct pair pair = pair_on(srq, node, IBV_QPT_RC);
	struct ibv_sge sges[3] = { sge_at(pair.b, 0, LENGTH / 2), sge_at(pair.b, ROOM, LENGTH) };
	struct ibv_recv_wr chain[DEPTH + 1], *bad = NULL;

	(void)state;
	for (size_t i = 0; i <= DEPTH; i++)
		chain[i] = (struct ibv_recv_wr){ i, i < DEPTH ? &chain[i + 1] : NULL, sges, 2 };
	chain[1].num_sge = 3;
	assert_refused(ibv_post_srq_recv(srq, chain, &bad), EINVAL, "ibv_post_srq_recv", "max_sge");
	assert_ptr_equal(bad, &chain[1]);
	chain[1].num_sge = 2;
	assert_int_equal(ibv_post_srq_recv(srq, &chain[1], &bad), ENOMEM);
	assert_ptr_equal(bad, &chain[DEPTH]);
	for (size_t i = 0; i < DEPTH; i++)
		consume(pair, i);
}

static void the_limit_gives_one_event_each_time_it_is_set(void **state)
{
	struct node *node = open_node();
	struct ibv_srq *srq = make_srq(node, DEPTH);
	struct pair pair = pair_on(srq, node, IBV_QPT_RC);

	(void)state;
	for (size_t i = 0; i < DEPTH; i++)
		post_shared(srq, pair.b, i, 0, ROOM);
	assert_int_equal(modify(srq, IBV_SRQ_LIMIT, 0, DEPTH - 1), 0);
	consume(pair, 0);
	assert_false(readable_within(node->context->async_fd, 0));
	assert_int_equal(query(srq).srq_limit, DEPTH - 1);
	consume(pair, 1);
	assert_ptr_equal(expect_event(node, IBV_EVENT_SRQ_LIMIT_REACHED).element.srq, srq);
	assert_int_equal(query(srq).srq_limit, 0);
	consume(pair, 2);
	assert_false(readable_within(node->context->async_fd, 0));

	assert_int_equal(modify(srq, IBV_SRQ_LIMIT, 0, DEPTH), 0);
	consume(pair, 3);
	expect_event(node, IBV_EVENT_SRQ_LIMIT_REACHED);
}

static void a_resize_keeps_the_receives_and_the_limit(void **state)
{
	struct node *node = open_node();
	struct ibv_srq *srq = make_srq(node, DEPTH);
	struct pair pair = pair_on(srq, node, IBV_QPT_RC);
	struct ibv_srq_attr attr = { .max_wr = 1000, .srq_limit = 1 };
	uint64_t posted = 0, taken = 0;

	(void)state;
	while (posted < DEPTH)
		post_shared(srq, pair.b, posted++, 0, ROOM);
	assert_int_equal(ibv_modify_srq(srq, &attr, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT), 0);
	assert_int_equal(attr.max_wr, 1024);
	while (try_post_shared(srq, pair.b, posted, 0, ROOM) == 0)
		posted++;
	assert_int_equal(posted, 1024);
	while (taken < posted - 3)
		consume(pair, taken++);

	assert_int_equal(modify(srq, IBV_SRQ_MAX_WR, 3, 0), 0);
	assert_int_equal(query(srq).max_wr, 4);
	post_shared(srq, pair.b, posted++, 0, ROOM);
	assert_int_equal(try_post_shared(srq, pair.b, posted, 0, ROOM), ENOMEM);
	while (taken < posted)
		consume(pair, taken++);
	expect_event(node, IBV_EVENT_SRQ_LIMIT_REACHED);
}

struct churn {
	struct ibv_srq *srq;
	atomic_bool done;
	atomic_uint resizes;
};

static void resize_until_done(unsigned int index, void *argument)
{
	struct churn *churn = argument;

	(void)index;
	while (!churn->done)
		assert_int_equal(
			modify(churn->srq, IBV_SRQ_MAX_WR, DEPTH << churn->resizes++ % 8, 0), 0);
}

static void traffic_goes_on_during_resizes(void **state)
{
	struct node *node = open_node();
	struct churn churn = { .srq = make_srq(node, DEPTH) };
	struct pair pair = pair_on(churn.srq, node, IBV_QPT_RC);
	struct team *team = start_threads(1, resize_until_done, &churn);

	(void)state;
	for (uint64_t i = 0; i < DEPTH || churn.resizes < 40; i++) {
		post_shared(churn.srq, pair.b, i, 0, ROOM);
		if (i >= DEPTH - 1)
			consume(pair, i - (DEPTH - 1));
	}
	churn.done = true;
	join_threads(team);
}

static void a_refused_modify_changes_nothing(void **state)
{
	static const struct {
		int mask;
		uint32_t max_wr, limit;
		const char *cause;
	} wrong[] = {
		{ IBV_SRQ_LIMIT, 0, DEPTH + 1, "srq_limit" },
		{ IBV_SRQ_MAX_WR, 0, 0, "max_wr" },
		{ IBV_SRQ_MAX_WR, UINT32_MAX, 0, "max_wr" },
		{ IBV_SRQ_MAX_WR, 3, 0, "srq_limit" },
		{ IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT, 1, 1, "posted" },
		{ IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT, 64, 65, "srq_limit" },
		{ IBV_SRQ_LIMIT << 1, 0, 0, "mask" },
	};
	struct node *node = open_node();
	struct ibv_srq *srq = make_srq(node, DEPTH);
	struct pair pair = pair_on(srq, node, IBV_QPT_RC);

	(void)state;
	post_shared(srq, pair.b, 1, 0, ROOM);
	post_shared(srq, pair.b, 2, 0, ROOM);
	assert_int_equal(modify(srq, IBV_SRQ_LIMIT, 0, 4), 0);
	for (size_t i = 0; i < ARRAY_SIZE(wrong); i++)
		assert_refused(modify(srq, wrong[i].mask, wrong[i].max_wr, wrong[i].limit), EINVAL,
			       "ibv_modify_srq", wrong[i].cause);
	/* This one the daemon refuses, once the receives have left their ring. */
	srq->handle++;
	assert_refused(modify(srq, IBV_SRQ_MAX_WR, 64, 0), EINVAL, "ibv_modify_srq", "no srq");
	srq->handle--;
	assert_int_equal(query(srq).max_wr, DEPTH);
	assert_int_equal(query(srq).srq_limit, 4);
	consume(pair, 1);
	consume(pair, 2);
}

static void a_failed_qp_leaves_the_queue_to_the_others(void **state)
{
	struct node *node = open_node();
	struct ibv_srq *srq = make_srq(node, DEPTH);
	struct pair failing = pair_on(srq, node, IBV_QPT_RC), good = pair_on(srq, node, IBV_QPT_RC);

	(void)state;
	post_shared(srq, good.b, 1, 0, ROOM);
	drop_to(failing.b, IBV_QPS_ERR);
	assert_ptr_equal(expect_event(node, IBV_EVENT_QP_LAST_WQE_REACHED).element.qp,
			 failing.b->qp);
	consume(good, 1);
}

static void an_srq_and_its_pd_stay_while_in_use(void **state)
{
	struct node *node = open_node(), *owner = sibling_node(node);
	struct ibv_srq *srq = make_srq(owner, DEPTH);
	struct endpoint *user = make_endpoint(node, &(struct shape){ .srq = srq });

	(void)state;
	assert_refused(ibv_destroy_srq(srq), EBUSY, "ibv_destroy_srq", "QP");
	release(user->qp);
	assert_refused(ibv_dealloc_pd(owner->pd), EBUSY, "ibv_dealloc_pd", "in use");
	srq->handle++;
	assert_refused(ibv_destroy_srq(srq), ENOENT, "ibv_destroy_srq", "handle");
	srq->handle--;
}

static void destroy_it(unsigned int index, void *argument)
{
	struct churn *churn = argument;

	(void)index;
	assert_int_equal(ibv_destroy_srq(churn->srq), 0);
	churn->done = true;
}

static void destroying_withdraws_events_and_waits_for_those_taken(void **state)
{
	struct node *node = open_node();
	struct churn churn = { .srq = make_srq(node, DEPTH) };
	struct pair pair = pair_on(churn.srq, node, IBV_QPT_RC);
	struct ibv_async_event event;
	struct team *team;

	(void)state;
	for (size_t i = 0; i < 2; i++) {
		post_shared(churn.srq, pair.b, i, 0, ROOM);
		assert_int_equal(modify(churn.srq, IBV_SRQ_LIMIT, 0, 1), 0);
		consume(pair, i);
	}
	assert_int_equal(ibv_get_async_event(node->context, &event), 0);
	release(pair.b->qp);
	forget(churn.srq);
	team = start_threads(1, destroy_it, &churn);
	sleep_ms(QUIET_MS);
	assert_false(churn.done);
	ibv_ack_async_event(&event);
	join_threads(team);
	assert_false(readable_within(node->context->async_fd, 0));
}

static void use_inherited(int socket, void *argument)
{
	const struct endpoint *user = argument;
	struct ibv_srq *srq = user->qp->srq;
	struct ibv_srq_attr attr;

	(void)socket;
	assert_int_equal(try_post_shared(srq, user, 9, 0, ROOM), EBADF);
	assert_int_equal(modify(srq, IBV_SRQ_MAX_WR, 64, 0), EBADF);
	assert_int_equal(ibv_query_srq(srq, &attr), EBADF);
	assert_int_equal(ibv_destroy_qp(user->qp), 0);
	assert_int_equal(ibv_destroy_srq(srq), 0);
}

static void a_child_cannot_use_or_harm_its_parents_srq(void **state)
{
	struct node *node = open_node();
	struct ibv_srq *srq = make_srq(node, DEPTH);
	struct pair pair = pair_on(srq, node, IBV_QPT_RC);

	(void)state;
	post_shared(srq, pair.b, 1, 0, ROOM);
	join(spawn(use_inherited, pair.b));
	consume(pair, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(qps_of_every_type_share_one_queue_in_order),
		rig_test(a_qp_with_an_srq_has_no_queue_of_its_own),
		rig_test(sizes_are_granted_up_to_the_limits),
		rig_test(a_chain_stops_at_the_first_receive_that_does_not_fit),
		rig_test(the_limit_gives_one_event_each_time_it_is_set),
		rig_test(a_resize_keeps_the_receives_and_the_limit),
		rig_test(traffic_goes_on_during_resizes),
		rig_test(a_refused_modify_changes_nothing),
		rig_test(a_failed_qp_leaves_the_queue_to_the_others),
		rig_test(an_srq_and_its_pd_stay_while_in_use),
		rig_test(destroying_withdraws_events_and_waits_for_those_taken),
		rig_test(a_child_cannot_use_or_harm_its_parents_srq),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

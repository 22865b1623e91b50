/* What a program meets when an operator fails its QP, or deletes its device. */
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/system/rig/rig.h"

#define CTL(...) run_ctl((const char *const[]){ "usnicctl", __VA_ARGS__, NULL })

static void run_ctl(const char *const *words)
{
	int status = -1;
	pid_t pid;

	assert_int_equal(posix_spawnp(&pid, words[0], NULL, NULL, (char *const *)words, environ),
			 0);
	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_int_equal(status, 0);
}

/* Adds a device, which open_node() opens from now on. */
static void add_device(const char *name)
{
	CTL("dev", "add", name);
	assert_int_equal(setenv("USNIC_DEVICE", name, true), 0);
}

static void a_failed_qp_flushes_and_can_be_used_again(void **state)
{
	struct pair pair;
	char qpn[16];

	add_device("failing");
	pair = connected_pair(state, NULL);
	post_recv(pair.a, 1, 0, 8);
	(void)snprintf(qpn, sizeof(qpn), "%u", pair.a->qp->qp_num);
	CTL("qp", "fail", "lqpn", qpn);
	assert_ptr_equal(expect_event(pair.a->node, IBV_EVENT_QP_FATAL).element.qp, pair.a->qp);
	expect(pair.a->recv_cq, 1, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(state_of(pair.a), IBV_QPS_ERR);
	assert_int_equal(state_of(pair.b), IBV_QPS_RTS);

	drop_to(pair.a, IBV_QPS_RESET);
	drop_to(pair.b, IBV_QPS_RESET);
	connect_pair(pair, &default_path);
	assert_delivers(pair.a, pair.b);
}

/* The end of the case destroys every object, and asserts that it can. */
static void a_deleted_device_flushes_and_wakes(void **state)
{
	struct ibv_comp_channel *channel;
	struct node *node;
	struct pair pair;

	(void)state;
	add_device("flushing");
	node = open_node();
	channel = make_channel(node);
	pair = pair_of(make_endpoint(node, &(struct shape){ .channel = channel }),
		       make_endpoint(open_node(), NULL));
	connect_pair(pair, &default_path);
	assert_delivers(pair.a, pair.b);
	post_recv(pair.a, 1, 0, 8);
	post(pair.a, IBV_WR_SEND, 2, 0, 8);
	assert_int_equal(ibv_req_notify_cq(pair.a->recv_cq, 0), 0);

	CTL("dev", "delete", "flushing");
	assert_ptr_equal(next_cq_event(channel), pair.a->recv_cq);
	expect_event(pair.a->node, IBV_EVENT_DEVICE_FATAL);
	expect_event(pair.b->node, IBV_EVENT_DEVICE_FATAL);
	expect(pair.a->recv_cq, 1, IBV_WC_WR_FLUSH_ERR);
	expect(pair.a->send_cq, 2, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(state_of(pair.a), IBV_QPS_ERR);
	post(pair.a, IBV_WR_SEND, 3, 0, 8);
	expect(pair.a->send_cq, 3, IBV_WC_WR_FLUSH_ERR);
}

static void a_deleted_device_makes_nothing_more(void **state)
{
	struct ibv_ah_attr address = { .is_global = 1, .port_num = PORT };
	struct ibv_qp_init_attr shape = { .qp_type = IBV_QPT_RC };
	struct endpoint *end;
	struct node *node;

	(void)state;
	add_device("barren");
	node = open_node();
	end = make_endpoint(node, NULL);
	shape.send_cq = shape.recv_cq = end->send_cq;
	CTL("dev", "delete", "barren");
	expect_event(node, IBV_EVENT_DEVICE_FATAL);
	/* Another device, whatever its name. */
	CTL("dev", "add", "barren");

	assert_refused(errno_of(ibv_alloc_pd(node->context)), ENODEV, "ibv_alloc_pd", "deleted");
	assert_refused(errno_of(ibv_create_cq(node->context, 1, NULL, NULL, 0)), ENODEV,
		       "ibv_create_cq", "deleted");
	assert_refused(errno_of(ibv_reg_mr(node->pd, end->buffer, 8, 0)), ENODEV, "ibv_reg_mr",
		       "deleted");
	assert_refused(errno_of(ibv_create_qp(node->pd, &shape)), ENODEV, "ibv_create_qp",
		       "deleted");
	assert_refused(errno_of(ibv_create_ah(node->pd, &address)), ENODEV, "ibv_create_ah",
		       "deleted");
	make_endpoint(open_node(), NULL);
}

static void a_peer_on_another_device_times_out(void **state)
{
	struct path path = default_path;
	struct endpoint *survivor, *victim;

	(void)state;
	add_device("staying");
	survivor = make_endpoint(open_node(), NULL);
	add_device("leaving");
	victim = make_endpoint(open_node(), NULL);
	path.timeout = 10;
	connect_pair(pair_of(survivor, victim), &path);
	assert_delivers(survivor, victim);

	CTL("dev", "delete", "leaving");
	expect_event(victim->node, IBV_EVENT_DEVICE_FATAL);
	post(survivor, IBV_WR_RDMA_WRITE, 1, 0, 8);
	expect(survivor->send_cq, 1, IBV_WC_RETRY_EXC_ERR);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_failed_qp_flushes_and_can_be_used_again),
		rig_test(a_deleted_device_flushes_and_wakes),
		rig_test(a_deleted_device_makes_nothing_more),
		rig_test(a_peer_on_another_device_times_out),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

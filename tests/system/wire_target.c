/*
 * QPs for a test to send frames to. It prints their numbers, and once its input ends, checks that
 * the frames have left no trace but one datagram and the first bytes of the buffer.
 *
 *     wire_target GID_INDEX PEER_GID
 */
#include <arpa/inet.h>
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/system/rig/rig.h"

enum {
	PEER_QPN = 0x99,
	RECEIVE_SIZE = 2 * MTU,
};

static const char greeting[8] = "greeting";
static union ibv_gid peer_gid;
static uint8_t gid_index;

static struct endpoint *make_target(struct node *node, enum ibv_qp_type type,
				    enum ibv_qp_state state)
{
	struct endpoint *endpoint = make_endpoint(node, &(struct shape){ .type = type });

	endpoint->peer.qpn = PEER_QPN;
	endpoint->peer.gid[GID_IPV4] = peer_gid;
	for (enum ibv_qp_state next = IBV_QPS_INIT; next <= state; next++) {
		struct ibv_qp_attr attr;
		int mask = step_attributes(endpoint, &default_path, next, &attr);

		attr.ah_attr.grh.sgid_index = gid_index;
		assert_int_equal(ibv_modify_qp(endpoint->qp, &attr, mask), 0);
	}
	post_recv(endpoint, 1, 0, RECEIVE_SIZE);
	post_recv(endpoint, 2, RECEIVE_SIZE, RECEIVE_SIZE);
	return endpoint;
}

static void only_good_frames_have_an_effect(void **state)
{
	struct node *node = open_node();
	struct endpoint *rc = make_target(node, IBV_QPT_RC, IBV_QPS_RTS);
	struct endpoint *ud = make_target(node, IBV_QPT_UD, IBV_QPS_RTS);
	struct endpoint *unready = make_target(node, IBV_QPT_RC, IBV_QPS_INIT);
	struct endpoint *mute = make_target(node, IBV_QPT_RC, IBV_QPS_RTR);
	struct endpoint *failed = make_target(node, IBV_QPT_RC, IBV_QPS_RTS);
	struct pair local = connect_pair(
		pair_of(make_endpoint(node, NULL), make_endpoint(node, NULL)), &default_path);

	(void)state;
	drop_to(failed, IBV_QPS_ERR);
	printf("{\"rc\": %u, \"ud\": %u, \"init\": %u, \"rtr\": %u, \"err\": %u, \"local\": %u, "
	       "\"qkey\": %u, \"rkey\": %u, \"address\": %" PRIu64 "}\n",
	       rc->self.qpn, ud->self.qpn, unready->self.qpn, mute->self.qpn, failed->self.qpn,
	       local.b->self.qpn, QKEY, rc->self.rkey, rc->self.buffer);
	fflush(stdout);
	assert_int_equal(getchar(), EOF);

	assert_int_equal(expect_success(ud->recv_cq, 1).byte_len, GRH_SIZE + sizeof(greeting));
	assert_memory_equal(ud->buffer + GRH_SIZE, greeting, sizeof(greeting));
	expect_nothing(ud->recv_cq);
	expect_nothing(rc->recv_cq);
	assert_int_equal(state_of(rc), IBV_QPS_RTS);
	assert_memory_equal(rc->buffer, greeting, sizeof(greeting));
	assert_blank(rc->buffer + sizeof(greeting), rc->size - sizeof(greeting));
	assert_blank(unready->buffer, unready->size);
	assert_delivers(local.a, local.b);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = { rig_test(only_good_frames_have_an_effect) };

	if (argc != 3 || inet_pton(AF_INET6, argv[2], &peer_gid) != 1)
		errx(2, "usage: wire_target GID_INDEX PEER_GID");
	gid_index = strtoul(argv[1], NULL, 10);
	return cmocka_run_group_tests(tests, NULL, NULL);
}

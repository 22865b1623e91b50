/* UD multicast: who gets a copy, and when. */
#include "tests/system/rig/rig.h"

#include <arpa/inet.h>

enum {
	MULTICAST_QPN = 0xffffff,
	LENGTH = 500
};

static const struct shape datagram = { .type = IBV_QPT_UD };

static union ibv_gid gid_of(const char *text)
{
	union ibv_gid gid;

	assert_int_equal(inet_pton(AF_INET6, text, &gid), 1);
	return gid;
}

/* In RTS, and sending to the group. */
static struct endpoint *make_speaker(struct node *node, const struct shape *shape,
				     const char *group)
{
	struct endpoint *endpoint = make_endpoint(node, shape);
	struct path path = default_path;

	path.gid_index = strchr(group, '.') ? GID_IPV4 : GID_IPV6;
	endpoint->peer.gid[path.gid_index] = gid_of(group);
	endpoint->peer.qpn = MULTICAST_QPN;
	raise_to(endpoint, &path, IBV_QPS_RTS);
	return endpoint;
}

struct member {
	struct ibv_qp *qp;
	union ibv_gid gid;
};

static int detach(void *object)
{
	const struct member *member = object;

	return ibv_detach_mcast(member->qp, &member->gid, 0);
}

static struct member *attach(const struct endpoint *endpoint, const char *group)
{
	struct member *member = scratch(sizeof(*member));

	*member = (struct member){ endpoint->qp, gid_of(group) };
	assert_int_equal(ibv_attach_mcast(member->qp, &member->gid, 0), 0);
	return defer(detach, member);
}

static void speak(const struct endpoint *from, uint32_t seed)
{
	fill(from->buffer + MTU, LENGTH, seed);
	post(from, IBV_WR_SEND, seed, MTU, LENGTH);
	expect_success(from->send_cq, seed);
}

static void expect_copy(const struct endpoint *at, const struct endpoint *from, uint32_t seed)
{
	struct ibv_wc wc = next_completion(at->recv_cq);

	assert_int_equal(wc.status, IBV_WC_SUCCESS);
	assert_int_equal(wc.byte_len, GRH_SIZE + LENGTH);
	assert_int_equal(wc.qp_num, at->self.qpn);
	assert_int_equal(wc.src_qp, from->self.qpn);
	assert_filled(at->buffer + GRH_SIZE, LENGTH, seed);
}

static void every_member_gets_one_copy_and_nobody_else_any(void **state)
{
	static const char *const groups[] = { "ff0e::1:2", "::ffff:239.1.2.3" };

	(void)state;
	for (uint32_t i = 0; i < ARRAY_SIZE(groups); i++) {
		struct node *nodes[] = { open_node(), open_node(), open_node() };
		struct endpoint *outsider = make_speaker(nodes[1], &datagram, groups[i]);
		struct endpoint *members[5];

		attach(outsider, "ff0e::9");
		post_recv(outsider, 0, 0, MTU);
		for (size_t j = 0; j < ARRAY_SIZE(members); j++) {
			members[j] = make_speaker(nodes[j / 2], &datagram, groups[i]);
			attach(members[j], groups[i]);
			post_recv(members[j], 0, 0, MTU);
			post_recv(members[j], 1, 0, MTU);
		}
		/* Twice is once. */
		assert_int_equal(
			ibv_attach_mcast(members[2]->qp, (union ibv_gid[]){ gid_of(groups[i]) }, 0),
			0);
		speak(members[0], i);
		for (size_t j = 0; j < ARRAY_SIZE(members); j++)
			expect_copy(members[j], members[0], i);
		expect_nothing(members[2]->recv_cq);
		expect_nothing(outsider->recv_cq);
	}
}

static void the_very_next_send_reaches_a_new_member(void **state)
{
	struct endpoint *speaker = make_speaker(open_node(), &datagram, "ff0e::2");
	struct endpoint *listener = make_speaker(open_node(), &datagram, "ff0e::2");

	(void)state;
	for (uint32_t round = 0; round < 200; round++) {
		struct member *member;

		post_recv(listener, round, 0, MTU);
		speak(speaker, UINT32_MAX);
		member = attach(listener, "ff0e::2");
		speak(speaker, round);
		expect_copy(listener, speaker, round);
		release(member);
	}
}

static void a_burst_reaches_every_member_in_order(void **state)
{
	const struct shape deep = { .type = IBV_QPT_UD, .depth = 512, .size = 4 * MIB };
	const size_t stride = 2 * (size_t)MTU;
	struct endpoint *speaker = make_speaker(open_node(), &deep, "ff0e::3");
	struct endpoint *members[3];

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
		members[i] = make_speaker(open_node(), &deep, "ff0e::3");
		attach(members[i], "ff0e::3");
		for (uint32_t n = 0; n < deep.depth; n++)
			post_recv(members[i], n, n * stride, stride);
	}
	/* Few enough to fit the links once they have grown, so that none may be dropped. */
	for (uint32_t n = 0; n < 100; n++) {
		fill(speaker->buffer + n * stride, MTU, n);
		post(speaker, IBV_WR_SEND, n, n * stride, MTU);
	}
	for (uint32_t n = 0; n < 100; n++) {
		expect_success(speaker->send_cq, n);
		for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
			expect_success(members[i]->recv_cq, n);
			assert_filled(members[i]->buffer + n * stride + GRH_SIZE, MTU, n);
		}
	}
}

static void listen_until_killed(int socket, void *argument)
{
	(void)argument;
	attach(make_speaker(open_node(), &datagram, "ff0e::4"), "ff0e::4");
	meet(socket);
	meet(socket);
}

static void a_stopped_or_killed_member_holds_up_no_other(void **state)
{
	struct child *child = spawn(listen_until_killed, NULL);
	struct endpoint *speaker = make_speaker(open_node(), &datagram, "ff0e::4");
	struct endpoint *listener = make_speaker(open_node(), &datagram, "ff0e::4");

	(void)state;
	attach(listener, "ff0e::4");
	meet(child->socket);
	stop_child(child);
	for (uint32_t n = 0; n < 4000; n++) {
		if (n == 3500)
			kill_child(child);
		post_recv(listener, n, 0, MTU);
		speak(speaker, n);
		expect_copy(listener, speaker, n);
	}
}

static void what_cannot_be_a_member_is_refused(void **state)
{
	struct node *node = open_node();
	struct endpoint *ud = make_endpoint(node, &datagram);
	struct endpoint *rc = make_endpoint(node, NULL);
	union ibv_gid group = gid_of("ff0e::5");
	union ibv_gid host = gid_of("::ffff:192.0.2.1");

	(void)state;
	assert_refused(ibv_attach_mcast(rc->qp, &group, 0), EINVAL, "ibv_attach_mcast", "UD");
	assert_refused(ibv_attach_mcast(ud->qp, &host, 0), EINVAL, "ibv_attach_mcast",
		       "192.0.2.1 is not a multicast GID");
	assert_refused(ibv_detach_mcast(ud->qp, &group, 0), EINVAL, "ibv_detach_mcast",
		       "not attached");
	attach(ud, "ff0e::5");
	assert_refused(ibv_destroy_qp(ud->qp), EBUSY, "ibv_destroy_qp", "multicast");
}

static void the_advertised_number_of_groups_is_the_limit(void **state)
{
	struct node *node = open_node();
	struct endpoint *endpoint = make_endpoint(node, &datagram);
	union ibv_gid gid = gid_of("ff0e::");
	struct ibv_device_attr device;

	(void)state;
	assert_int_equal(ibv_query_device(node->context, &device), 0);
	assert_true(device.max_mcast_grp > 0);
	for (int i = 0; i < device.max_mcast_grp; i++) {
		gid.global.interface_id = i;
		assert_int_equal(ibv_attach_mcast(endpoint->qp, &gid, 0), 0);
	}
	gid.global.interface_id++;
	assert_refused(ibv_attach_mcast(endpoint->qp, &gid, 0), ENOMEM, "ibv_attach_mcast",
		       "attachments");
	while (gid.global.interface_id--)
		assert_int_equal(ibv_detach_mcast(endpoint->qp, &gid, 0), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(every_member_gets_one_copy_and_nobody_else_any),
		rig_test_on_one_host(the_very_next_send_reaches_a_new_member),
		rig_test(a_burst_reaches_every_member_in_order),
		rig_test(a_stopped_or_killed_member_holds_up_no_other),
		rig_test(what_cannot_be_a_member_is_refused),
		rig_test(the_advertised_number_of_groups_is_the_limit),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

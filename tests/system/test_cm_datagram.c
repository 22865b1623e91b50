/* Looking up datagram services, and multicast groups. */
#include "tests/system/rig/cm.h"

enum {
	LOOK_UP_DATA_MAX = 180,
	ANSWER_DATA_MAX = 136,
	SIZE = 100,
};

static int destroy_ah(void *ah)
{
	return ibv_destroy_ah(ah);
}

static void send_to(struct rdma_cm_id *from, struct rdma_ud_param destination, uint32_t seed)
{
	struct ibv_ah *ah = defer(destroy_ah, ibv_create_ah(from->pd, &destination.ah_attr));
	struct ibv_mr *mr = buffer_on(from, SIZE);

	assert_int_equal(destination.qkey, RDMA_UDP_QKEY);
	fill(mr->addr, SIZE, seed);
	assert_done(rdma_post_ud_send(from, NULL, mr->addr, SIZE, mr, 0, ah, destination.qp_num));
	expect_success(from->send_cq, 0);
}

static void expect_datagram(struct rdma_cm_id *id, const struct ibv_mr *mr, uint32_t seed)
{
	assert_int_equal(expect_success(id->recv_cq, 1).byte_len, GRH_SIZE + SIZE);
	assert_filled((char *)mr->addr + GRH_SIZE, SIZE, seed);
}

static void a_look_up_finds_the_services_qp(void **state)
{
	struct rdma_cm_id *listener = make_listener("0.0.0.0", RDMA_PS_UDP);
	struct rdma_cm_id *asker =
		with_qp(make_routed("127.0.0.1", port_of(listener), RDMA_PS_UDP));
	uint8_t data[UINT8_MAX];
	struct rdma_conn_param param = { .private_data = data,
					 .private_data_len = LOOK_UP_DATA_MAX + 1 };
	struct rdma_cm_id *service;
	struct ibv_mr *mr;
	struct seen seen;

	(void)state;
	fill(data, sizeof(data), 1);
	assert_int_equal(attributes_of(asker->qp).qp_state, IBV_QPS_RTS);
	assert_cm_refused(rdma_connect, (asker, &param), EINVAL, "180");
	param.private_data_len--;
	assert_done(rdma_connect(asker, &param));
	service = with_qp(next_request(listener, &seen));
	assert_filled(seen.data, LOOK_UP_DATA_MAX, 1);

	assert_cm_refused(rdma_accept, (service, &param), EINVAL, "136");
	param.private_data_len = ANSWER_DATA_MAX;
	assert_done(rdma_accept(service, &param));
	seen = expect_cm(asker, RDMA_CM_EVENT_ESTABLISHED);
	assert_filled(seen.data, ANSWER_DATA_MAX, 1);
	assert_int_equal(seen.event.param.ud.qp_num, service->qp->qp_num);

	mr = receive_on(service, 1);
	send_to(asker, seen.event.param.ud, 2);
	expect_datagram(service, mr, 2);
	assert_done(rdma_disconnect(asker));
	assert_int_equal(attributes_of(asker->qp).qp_state, IBV_QPS_ERR);
	expect_no_more(asker);
	expect_no_more(service);
}

static void a_refused_look_up_is_unreachable_and_spares_the_qp(void **state)
{
	struct rdma_cm_id *listener = make_listener("127.0.0.1", RDMA_PS_UDP);
	struct rdma_cm_id *asker =
		with_qp(make_routed("127.0.0.1", port_of(listener), RDMA_PS_UDP));
	struct rdma_cm_id *late = make_routed("127.0.0.1", port_of(listener), RDMA_PS_UDP);
	struct seen seen;

	(void)state;
	assert_done(rdma_connect(asker, NULL));
	assert_done(rdma_reject(next_request(listener, NULL), "no", 3));
	seen = expect_cm(asker, RDMA_CM_EVENT_UNREACHABLE);
	assert_true(seen.event.status > 0);
	assert_string_equal((char *)seen.data, "no");
	assert_int_equal(attributes_of(asker->qp).qp_state, IBV_QPS_RTS);

	release(listener);
	assert_done(rdma_migrate_id(late, NULL));
	assert_cm_refused(rdma_connect, (late, NULL), ECONNREFUSED, "UNREACHABLE");
}

static struct rdma_cm_id *bound_to(const char *text, struct rdma_event_channel *channel)
{
	struct rdma_cm_id *id = make_id(channel, RDMA_PS_UDP);

	assert_done(rdma_bind_addr(id, ip_address(text, 0)));
	return with_qp(id);
}

static struct rdma_ud_param join_as(struct rdma_cm_id *id, struct sockaddr *group, uint32_t flags)
{
	struct rdma_cm_join_mc_attr_ex attr = {
		.comp_mask = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
		.join_flags = flags,
		.addr = group,
	};
	struct seen seen;

	assert_done(rdma_join_multicast_ex(id, &attr, group));
	seen = expect_cm(id, RDMA_CM_EVENT_MULTICAST_JOIN);
	assert_ptr_equal(seen.event.param.ud.private_data, group);
	assert_int_equal(seen.event.param.ud.qp_num, 0xffffff);
	return seen.event.param.ud;
}

static void check_group(const char *source, const char *text)
{
	struct sockaddr *group = ip_address(text, 0);
	struct rdma_cm_id *member = bound_to(source, make_event_channel());
	struct rdma_cm_id *leaver = bound_to(source, NULL);
	struct rdma_cm_id *sender = bound_to(source, make_event_channel());
	struct rdma_ud_param all = join_as(sender, group, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER);
	struct ibv_mr *members = receive_on(member, 1);
	struct ibv_mr *leavers = receive_on(leaver, 1);

	join_as(member, group, RDMA_MC_JOIN_FLAG_FULLMEMBER);
	assert_done(rdma_join_multicast(leaver, group, NULL));
	assert_int_equal(leaver->event->event, RDMA_CM_EVENT_MULTICAST_JOIN);
	receive_on(sender, 1);
	send_to(sender, all, 3);
	expect_datagram(member, members, 3);
	expect_datagram(leaver, leavers, 3);

	assert_done(rdma_leave_multicast(leaver, group));
	members = receive_on(member, 1);
	receive_on(leaver, 1);
	send_to(sender, all, 4);
	expect_datagram(member, members, 4);
	expect_nothing(leaver->recv_cq);
	expect_nothing(sender->recv_cq);
}

static void full_members_of_an_ipv4_group_receive_until_they_leave(void **state)
{
	(void)state;
	check_group("127.0.0.1", "239.1.2.3");
}

static void full_members_of_an_ipv6_group_receive_until_they_leave(void **state)
{
	(void)state;
	check_group("::1", "ff0e::1:2");
}

static void send_and_go(int socket, void *group)
{
	struct rdma_cm_id *id = bound_to("127.0.0.1", make_event_channel());
	struct rdma_ud_param all = join_as(id, group, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER);
	struct ibv_ah *ah = defer(destroy_ah, ibv_create_ah(id->pd, &all.ah_attr));
	struct ibv_mr *mr = buffer_on(id, SIZE);

	(void)socket;
	fill(mr->addr, SIZE, 5);
	assert_done(rdma_post_ud_send(id, NULL, mr->addr, SIZE, mr, 0, ah, all.qp_num));
	rdma_destroy_qp(id);
}

static void a_datagram_outlives_a_sender_that_does_not_wait(void **state)
{
	struct rdma_cm_id *member = bound_to("127.0.0.1", make_event_channel());
	struct sockaddr *group = ip_address("239.1.2.4", 0);

	(void)state;
	join_as(member, group, RDMA_MC_JOIN_FLAG_FULLMEMBER);
	for (int round = 0; round < 10; round++) {
		struct ibv_mr *mr = receive_on(member, 1);

		join(spawn(send_and_go, group));
		expect_datagram(member, mr, 5);
	}
}

static void leaving_cancels_a_join(void **state)
{
	struct rdma_cm_id *id = bound_to("127.0.0.1", make_event_channel());
	struct sockaddr *group = ip_address("239.1.2.3", 0);
	struct rdma_cm_event *event = NULL;

	(void)state;
	assert_done(rdma_join_multicast(id, group, NULL));
	assert_done(rdma_leave_multicast(id, group));
	set_nonblocking(id->channel->fd);
	assert_int_equal(cm_errno(rdma_get_cm_event(id->channel, &event)), EAGAIN);
	join_as(id, group, RDMA_MC_JOIN_FLAG_FULLMEMBER);
}

static void bad_joins_are_refused(void **state)
{
	struct rdma_cm_id *id = bound_to("127.0.0.1", NULL);
	struct rdma_cm_id *unbound = make_id(NULL, RDMA_PS_UDP);
	struct rdma_cm_id *connected = make_routed("127.0.0.1", 1, RDMA_PS_TCP);
	struct sockaddr *group = ip_address("239.1.2.3", 0);
	struct rdma_cm_join_mc_attr_ex attr = { .join_flags = 9, .addr = group };

	(void)state;
	assert_cm_refused(rdma_join_multicast, (unbound, group, NULL), EINVAL, "");
	assert_cm_refused(rdma_join_multicast, (connected, group, NULL), EINVAL, "");
	assert_cm_refused(rdma_join_multicast, (id, ip_address("127.0.0.1", 0), NULL), EINVAL, "");
	assert_cm_refused(rdma_join_multicast_ex, (id, &attr, NULL), EINVAL, "lacks the address");
	attr.comp_mask = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS;
	assert_cm_refused(rdma_join_multicast_ex, (id, &attr, NULL), EINVAL, "join flag 9");
	attr.comp_mask = RDMA_CM_JOIN_MC_ATTR_RESERVED;
	assert_cm_refused(rdma_join_multicast_ex, (id, &attr, NULL), EOPNOTSUPP, "unknown bits");
	assert_cm_refused(rdma_leave_multicast, (id, group), EADDRNOTAVAIL, "not joined");
	assert_done(rdma_join_multicast(id, group, NULL));
	assert_cm_refused(rdma_join_multicast, (id, group, NULL), EADDRINUSE, "already");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_look_up_finds_the_services_qp),
		rig_test(a_refused_look_up_is_unreachable_and_spares_the_qp),
		rig_test(full_members_of_an_ipv4_group_receive_until_they_leave),
		rig_test(full_members_of_an_ipv6_group_receive_until_they_leave),
		rig_test(a_datagram_outlives_a_sender_that_does_not_wait),
		rig_test(leaving_cancels_a_join),
		rig_test(bad_joins_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

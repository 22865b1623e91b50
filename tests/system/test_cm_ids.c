/* Ids before they connect: names, devices, binding, resolving, options and their queues. */
#include <netdb.h>
#include <rdma/rsocket.h>

#include "tests/system/rig/cm.h"

static int free_addrinfo(void *list)
{
	rdma_freeaddrinfo(list);
	return 0;
}

static struct rdma_addrinfo *look_up(const char *node, const char *service,
				     struct rdma_addrinfo hints)
{
	struct rdma_addrinfo *list = NULL;

	assert_int_equal(rdma_getaddrinfo(node, service, &hints, &list), 0);
	return defer(free_addrinfo, list);
}

static void names_become_addresses(void **state)
{
	struct sockaddr *source = ip_address("::1", 0);
	struct rdma_addrinfo *found;

	(void)state;
	found = look_up("127.0.0.1", "7471", (struct rdma_addrinfo){ 0 });
	assert_address(found->ai_dst_addr, "127.0.0.1", 7471);
	assert_int_equal(found->ai_src_len, 0);
	assert_int_equal(found->ai_family, AF_INET);
	assert_int_equal(found->ai_port_space, RDMA_PS_TCP);
	assert_int_equal(found->ai_qp_type, IBV_QPT_RC);
	assert_null(found->ai_next);

	found = look_up(NULL, "9",
			(struct rdma_addrinfo){ .ai_flags = RAI_PASSIVE,
						.ai_family = AF_INET,
						.ai_port_space = RDMA_PS_UDP });
	assert_address(found->ai_src_addr, "0.0.0.0", 9);
	assert_int_equal(found->ai_dst_len, 0);
	assert_int_equal(found->ai_qp_type, IBV_QPT_UD);

	found = look_up("::1", "9",
			(struct rdma_addrinfo){ .ai_qp_type = IBV_QPT_UD,
						.ai_src_addr = source,
						.ai_src_len = sizeof(struct sockaddr_in6) });
	assert_address(found->ai_dst_addr, "::1", 9);
	assert_address(found->ai_src_addr, "::1", 0);
	assert_ptr_not_equal(found->ai_src_addr, source);
	assert_int_equal(found->ai_port_space, RDMA_PS_UDP);

	found = look_up(NULL, NULL, *found);
	assert_address(found->ai_dst_addr, "::1", 9);
	assert_int_equal(found->ai_family, AF_INET6);
}

static void bad_names_and_hints_are_refused(void **state)
{
	const struct rdma_addrinfo numeric = { .ai_flags = RAI_NUMERICHOST };
	const struct rdma_addrinfo flagged = { .ai_flags = 1 << 20 };
	const struct rdma_addrinfo mixed = { .ai_qp_type = IBV_QPT_UD,
					     .ai_port_space = RDMA_PS_TCP };
	const struct rdma_addrinfo native = { .ai_family = AF_IB };
	struct rdma_addrinfo *list = NULL;

	(void)state;
	assert_cm_refused(rdma_getaddrinfo, (NULL, NULL, NULL, &list), EINVAL, "no node");
	assert_int_equal(rdma_getaddrinfo("localhost", "1", &numeric, &list), EAI_NONAME);
	assert_int_equal(rdma_getaddrinfo("::1", "1", &flagged, &list), EAI_BADFLAGS);
	assert_int_equal(rdma_getaddrinfo("::1", "1", &mixed, &list), EAI_SOCKTYPE);
	assert_int_equal(rdma_getaddrinfo("::1", "1", &native, &list), EAI_FAMILY);
	assert_null(list);
}

static void ids_share_the_listed_context_and_a_pd(void **state)
{
	struct rdma_cm_id *bound = make_listener("127.0.0.1", RDMA_PS_TCP);
	struct rdma_cm_id *routed = make_routed("127.0.0.1", 1, RDMA_PS_TCP);
	int count = 0;
	struct ibv_context **list = rdma_get_devices(&count);

	(void)state;
	assert_int_equal(count, 1);
	assert_null(list[1]);
	assert_ptr_equal(bound->verbs, list[0]);
	assert_ptr_equal(routed->verbs, list[0]);
	rdma_free_devices(list);
	assert_non_null(bound->pd);
	assert_ptr_equal(bound->pd, routed->pd);
	assert_int_equal(bound->port_num, PORT);
}

static void a_wildcard_has_a_port_but_no_device(void **state)
{
	struct rdma_cm_id *id = make_id(make_event_channel(), RDMA_PS_TCP);
	struct ibv_qp_init_attr attr = small_qp(IBV_QPT_RC);

	(void)state;
	assert_int_equal(port_of(id), 0);
	assert_done(rdma_listen(id, 1));
	assert_int_not_equal(port_of(id), 0);
	assert_address(rdma_get_local_addr(id), "0.0.0.0", port_of(id));
	assert_null(id->verbs);
	assert_cm_refused(rdma_create_qp, (id, NULL, &attr), EINVAL, "no device");
}

static void a_port_has_one_owner_in_each_space(void **state)
{
	struct rdma_cm_id *first = make_listener("127.0.0.1", RDMA_PS_TCP);
	struct rdma_cm_id *second = make_id(make_event_channel(), RDMA_PS_TCP);
	struct sockaddr *same = ip_address("127.0.0.1", port_of(first));
	struct sockaddr *any = ip_address("0.0.0.0", port_of(first));

	(void)state;
	assert_cm_refused(rdma_bind_addr, (second, same), EADDRINUSE, "already has");
	assert_cm_refused(rdma_bind_addr, (second, any), EADDRINUSE, "already has");
	assert_done(rdma_bind_addr(make_id(NULL, RDMA_PS_UDP), same));
	release(first);
	assert_done(rdma_bind_addr(second, same));
	assert_cm_refused(rdma_bind_addr, (second, ip_address("127.0.0.1", 0)), EINVAL, "");
}

static void bad_addresses_are_refused(void **state)
{
	struct rdma_event_channel *channel = make_event_channel();
	struct rdma_cm_id *id = make_id(channel, RDMA_PS_TCP);
	struct sockaddr_storage native = { .ss_family = AF_IB };
	struct sockaddr local = { .sa_family = AF_UNIX };
	struct rdma_cm_id *none = NULL;

	(void)state;
	assert_cm_refused(rdma_create_id, (channel, &none, NULL, 77), EINVAL, "");
	assert_null(none);
	assert_cm_refused(rdma_bind_addr, (id, NULL), EINVAL, "no address");
	assert_cm_refused(rdma_bind_addr, (id, &local), EINVAL, "family");
	assert_cm_refused(rdma_bind_addr, (id, (struct sockaddr *)&native), EAFNOSUPPORT, "family");
	assert_cm_refused(rdma_bind_addr, (id, ip_address("192.0.2.77", 0)), EADDRNOTAVAIL,
			  "192.0.2.77");
	assert_cm_refused(rdma_resolve_addr, (id, NULL, NULL, 1), EINVAL, "no address");
	assert_cm_refused(rdma_resolve_route, (id, 1), EINVAL, "");
	assert_cm_refused(rdma_connect, (id, NULL), EINVAL, "");
	assert_cm_refused(rdma_accept, (id, NULL), EINVAL, "no request");
	assert_cm_refused(rdma_reject, (id, NULL, 0), EINVAL, "");
	assert_cm_refused(rdma_disconnect, (id), EINVAL, "");
	assert_false(readable_within(channel->fd, 0));
	route_to_address(id, ip_address("127.0.0.1", 1));
}

static void resolving_fills_in_the_route(void **state)
{
	struct rdma_cm_id *id = make_id(make_event_channel(), RDMA_PS_TCP);
	struct sockaddr unspecified = { 0 };
	union ibv_gid gid;

	(void)state;
	assert_done(rdma_resolve_addr(id, &unspecified, ip_address("127.0.0.1", 5), RESOLVE_MS));
	assert_int_equal(expect_cm(id, RDMA_CM_EVENT_ADDR_RESOLVED).event.status, 0);
	assert_address(rdma_get_peer_addr(id), "127.0.0.1", 5);
	assert_address(rdma_get_local_addr(id), "127.0.0.1", port_of(id));
	assert_int_not_equal(port_of(id), 0);
	assert_int_equal(ntohs(rdma_get_dst_port(id)), 5);
	assert_int_equal(ibv_query_gid(id->verbs, PORT, GID_IPV4, &gid), 0);
	assert_memory_equal(&id->route.addr.addr.ibaddr.sgid, &gid, sizeof(gid));
	assert_int_equal(id->route.num_paths, 0);

	assert_done(rdma_resolve_route(id, RESOLVE_MS));
	expect_cm(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
	assert_int_equal(id->route.num_paths, 1);
	assert_int_equal(id->route.path_rec->mtu, IBV_MTU_4096);
	assert_memory_equal(&id->route.path_rec->dgid, &gid, sizeof(gid));
}

/* The device has no netdev, so it resolves from its own table and sends nothing. */
static void an_address_off_the_host_does_not_resolve(void **state)
{
	struct rdma_cm_id *id = make_id(make_event_channel(), RDMA_PS_TCP);
	struct sockaddr *away = ip_address("192.0.2.77", 1);
	int status;

	(void)state;
	assert_done(rdma_resolve_addr(id, NULL, away, RESOLVE_MS));
	status = expect_cm(id, RDMA_CM_EVENT_ADDR_ERROR).event.status;
	assert_true(status < 0);
	id = make_id(NULL, RDMA_PS_TCP);
	assert_cm_refused(rdma_resolve_addr, (id, NULL, away, RESOLVE_MS), -status, "ADDR_ERROR");
}

static struct rdma_cm_id *with_option(int name, int value)
{
	struct rdma_cm_id *id = make_id(make_event_channel(), RDMA_PS_TCP);

	assert_done(rdma_set_option(id, RDMA_OPTION_ID, name, &value, sizeof(value)));
	return id;
}

static void options_share_ports(void **state)
{
	struct rdma_cm_id *one = with_option(RDMA_OPTION_ID_REUSEADDR, 1);
	struct rdma_cm_id *other = with_option(RDMA_OPTION_ID_REUSEADDR, 256);
	struct rdma_cm_id *four = make_id(NULL, RDMA_PS_TCP);

	(void)state;
	assert_done(rdma_bind_addr(one, ip_address("127.0.0.1", 0)));
	assert_done(rdma_bind_addr(other, rdma_get_local_addr(one)));
	assert_cm_refused(rdma_listen, (other, 1), EADDRINUSE, "already has");

	one = with_option(RDMA_OPTION_ID_AFONLY, 0);
	assert_done(rdma_bind_addr(one, ip_address("::", 0)));
	assert_cm_refused(rdma_bind_addr, (four, ip_address("0.0.0.0", port_of(one))), EADDRINUSE,
			  "already has");
	one = with_option(RDMA_OPTION_ID_AFONLY, 1);
	assert_done(rdma_bind_addr(one, ip_address("::", 0)));
	assert_done(rdma_bind_addr(four, ip_address("0.0.0.0", port_of(one))));
}

static void bad_options_are_refused(void **state)
{
	struct rdma_cm_id *id = make_id(NULL, RDMA_PS_TCP);
	int value = 1;

	(void)state;
	assert_cm_refused(rdma_set_option, (id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &value, 4),
			  EINVAL, "size 1");
	assert_cm_refused(rdma_set_option, (id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, NULL, 4),
			  EINVAL, "size 4");
	assert_cm_refused(rdma_set_option, (id, RDMA_OPTION_ID, -1, &value, 4), ENOSYS,
			  "option -1");
	assert_cm_refused(rdma_set_option, (id, 9, 0, &value, 1), ENOSYS, "level 9");
	assert_cm_refused(rdma_set_option, (id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &value, 4),
			  EOPNOTSUPP, "path");
}

static void a_qp_comes_with_cqs_that_hold_its_queues(void **state)
{
	struct rdma_cm_id *id = make_routed("127.0.0.1", 1, RDMA_PS_TCP);
	struct ibv_qp_init_attr attr = small_qp(IBV_QPT_RC);

	(void)state;
	assert_done(rdma_create_qp(id, NULL, &attr));
	assert_int_equal(attr.cap.max_send_wr, 8);
	assert_int_equal(attributes_of(id->qp).qp_state, IBV_QPS_INIT);
	assert_true(id->send_cq->cqe >= 8 && id->recv_cq->cqe >= 8);
	assert_ptr_equal(id->send_cq->channel, id->send_cq_channel);
	assert_ptr_equal(id->recv_cq->cq_context, id);
	assert_cm_refused(rdma_create_qp, (id, NULL, &attr), EINVAL, "already has a QP");
	assert_non_null(id->send_cq);

	rdma_destroy_qp(id);
	assert_true(!id->qp && !id->send_cq && !id->recv_cq && !id->recv_cq_channel);
	with_qp(id);
}

static void a_refused_qp_leaves_nothing(void **state)
{
	struct rdma_cm_id *id = make_routed("127.0.0.1", 1, RDMA_PS_TCP);
	struct ibv_qp_init_attr attr = small_qp(IBV_QPT_UD);
	struct node *stranger = open_node();

	(void)state;
	assert_cm_refused(rdma_create_qp, (id, NULL, &attr), EINVAL, "connected QPs");
	attr.qp_type = IBV_QPT_RC;
	assert_cm_refused(rdma_create_qp, (id, stranger->pd, &attr), EINVAL, "another context");
	attr.cap.max_inline_data = 1 << 20;
	assert_int_equal(cm_errno(rdma_create_qp(id, NULL, &attr)), EINVAL);
	assert_true(!id->qp && !id->send_cq && !id->recv_cq && !attr.send_cq);
}

static void an_extended_qp_takes_the_programs_pd_and_cq(void **state)
{
	struct rdma_cm_id *id = make_routed("127.0.0.1", 1, RDMA_PS_TCP);
	struct node *node = sibling_node(&(struct node){ .context = id->verbs });
	struct ibv_cq *cq = make_cq(node, 16, NULL);
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = small_qp(IBV_QPT_RC).cap,
		.qp_type = IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = node->pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND,
	};

	(void)state;
	assert_done(rdma_create_qp_ex(id, &attr));
	assert_non_null(ibv_qp_to_qp_ex(id->qp));
	assert_ptr_equal(id->pd, node->pd);
	assert_ptr_equal(id->qp->send_cq, cq);
	assert_null(id->send_cq);
	rdma_destroy_qp(id);
}

static void rsockets_fail_cleanly(void **state)
{
	char byte;

	(void)state;
	assert_cm_refused(rsocket, (AF_INET, SOCK_STREAM, 0), EOPNOTSUPP, "not support");
	assert_cm_refused(rrecv, (0, &byte, 1, 0), EOPNOTSUPP, "not support");
	assert_cm_refused(rclose, (0), EOPNOTSUPP, "not support");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(names_become_addresses),
		rig_test(bad_names_and_hints_are_refused),
		rig_test(ids_share_the_listed_context_and_a_pd),
		rig_test(a_wildcard_has_a_port_but_no_device),
		rig_test(a_port_has_one_owner_in_each_space),
		rig_test(bad_addresses_are_refused),
		rig_test(resolving_fills_in_the_route),
		rig_test(an_address_off_the_host_does_not_resolve),
		rig_test(options_share_ports),
		rig_test(bad_options_are_refused),
		rig_test(a_qp_comes_with_cqs_that_hold_its_queues),
		rig_test(a_refused_qp_leaves_nothing),
		rig_test(an_extended_qp_takes_the_programs_pd_and_cq),
		rig_test(rsockets_fail_cleanly),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

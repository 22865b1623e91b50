/* Making, refusing and ending connections. */
#include <stdio.h>

#include "tests/system/rig/cm.h"

enum {
	CONNECT_DATA_MAX = 56,
	ACCEPT_DATA_MAX = 196,
	REJECT_DATA_MAX = 148,
};

static struct rdma_cm_id *caller_of(struct rdma_cm_id *listener)
{
	return make_routed("127.0.0.1", port_of(listener), listener->ps);
}

static void *pattern_of(size_t size, uint32_t seed)
{
	void *bytes = scratch(size);

	fill(bytes, size, seed);
	return bytes;
}

static void a_connection_carries_sends_writes_and_reads(void **state)
{
	struct connection made = make_connection();
	struct ibv_mr *local = buffer_on(made.active, 2 * MTU);
	struct ibv_mr *remote = buffer_on(made.passive, MTU);
	char *back = (char *)local->addr + MTU;

	(void)state;
	assert_address(rdma_get_peer_addr(made.passive), "127.0.0.1", port_of(made.active));
	assert_address(rdma_get_local_addr(made.passive), "127.0.0.1", port_of(made.listener));
	assert_carries(made.active, made.passive);
	assert_carries(made.passive, made.active);
	fill(local->addr, MTU, 3);
	assert_done(rdma_post_write(made.active, (void *)1, local->addr, MTU, local, 0,
				    (uintptr_t)remote->addr, remote->rkey));
	assert_done(rdma_post_read(made.active, (void *)2, back, MTU, local, 0,
				   (uintptr_t)remote->addr, remote->rkey));
	expect_success(made.active->send_cq, 1);
	expect_success(made.active->send_cq, 2);
	assert_filled(back, MTU, 3);
}

static void wildcards_take_each_loopback_address(void **state)
{
	static const char *const pairs[][2] = {
		{ "0.0.0.0", "127.0.0.1" },
		{ "::", "127.0.0.1" },
		{ "::", "::1" },
		{ "::1", "::1" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
		struct connection made =
			connect_to(make_listener(pairs[i][0], RDMA_PS_TCP), pairs[i][1]);

		assert_address(rdma_get_peer_addr(made.passive), pairs[i][1], port_of(made.active));
		assert_carries(made.active, made.passive);
	}
}

static void parameters_and_private_data_reach_the_peer(void **state)
{
	struct rdma_cm_id *listener = make_listener("127.0.0.1", RDMA_PS_TCP);
	struct rdma_cm_id *active = with_qp(caller_of(listener));
	struct rdma_conn_param asked = { .private_data = pattern_of(UINT8_MAX, 1),
					 .private_data_len = CONNECT_DATA_MAX + 1,
					 .responder_resources = 3,
					 .initiator_depth = 5,
					 .flow_control = 1,
					 .retry_count = 6,
					 .rnr_retry_count = 4 };
	struct rdma_conn_param granted = { .private_data = pattern_of(UINT8_MAX, 2),
					   .private_data_len = ACCEPT_DATA_MAX + 1,
					   .responder_resources = 200,
					   .initiator_depth = 2,
					   .rnr_retry_count = 1 };
	struct ibv_qp_attr ours, theirs;
	struct rdma_cm_id *passive;
	struct seen seen;

	(void)state;
	listener->context = &seen;
	assert_cm_refused(rdma_connect, (active, &asked), EINVAL, "56");
	asked.private_data_len--;
	assert_done(rdma_connect(active, &asked));
	passive = with_qp(next_request(listener, &seen));
	assert_ptr_equal(passive->context, &seen);
	assert_filled(seen.data, CONNECT_DATA_MAX, 1);
	assert_int_equal(seen.event.param.conn.responder_resources, 5);
	assert_int_equal(seen.event.param.conn.initiator_depth, 3);
	assert_int_equal(seen.event.param.conn.flow_control, 1);
	assert_int_equal(seen.event.param.conn.retry_count, 6);
	assert_int_equal(seen.event.param.conn.qp_num, active->qp->qp_num);

	assert_cm_refused(rdma_accept, (passive, &granted), EINVAL, "responder_resources");
	granted.responder_resources = 4;
	assert_cm_refused(rdma_accept, (passive, &granted), EINVAL, "196");
	granted.private_data_len--;
	assert_done(rdma_accept(passive, &granted));
	seen = expect_cm(active, RDMA_CM_EVENT_ESTABLISHED);
	assert_filled(seen.data, ACCEPT_DATA_MAX, 2);
	assert_int_equal(seen.event.param.conn.qp_num, passive->qp->qp_num);
	expect_cm(passive, RDMA_CM_EVENT_ESTABLISHED);

	ours = attributes_of(active->qp);
	theirs = attributes_of(passive->qp);
	assert_true(ours.max_rd_atomic == 4 && theirs.max_dest_rd_atomic == 4);
	assert_true(ours.max_dest_rd_atomic == 2 && theirs.max_rd_atomic == 2);
	assert_true(ours.retry_cnt == 6 && theirs.retry_cnt == 6);
	assert_true(ours.rnr_retry == 1 && theirs.rnr_retry == 4);
	assert_cm_refused(rdma_accept, (passive, NULL), EINVAL, "no request");
	assert_carries(active, passive);
}

static void options_reach_the_qps(void **state)
{
	struct rdma_cm_id *listener = make_listener("127.0.0.1", RDMA_PS_TCP);
	struct rdma_cm_id *active = make_id(make_event_channel(), RDMA_PS_TCP);
	uint8_t service = 0x68, timeout = 21;
	struct rdma_cm_id *passive;

	(void)state;
	assert_done(rdma_set_option(active, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &service, 1));
	assert_done(
		rdma_set_option(active, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
	route_to_address(active, rdma_get_local_addr(listener));
	assert_done(rdma_connect(with_qp(active), NULL));
	passive = with_qp(next_request(listener, NULL));
	assert_done(rdma_accept(passive, NULL));
	expect_cm(active, RDMA_CM_EVENT_ESTABLISHED);
	assert_int_equal(attributes_of(active->qp).timeout, timeout);
	assert_int_equal(attributes_of(active->qp).ah_attr.grh.traffic_class, service);
	assert_int_equal(attributes_of(passive->qp).ah_attr.grh.traffic_class, service);
}

static void a_rejection_has_its_reason_and_data_and_flushes(void **state)
{
	struct rdma_cm_id *listener = make_listener("127.0.0.1", RDMA_PS_TCP);
	struct rdma_cm_id *active = with_qp(caller_of(listener));
	void *data = pattern_of(UINT8_MAX, 4);
	struct rdma_cm_id *passive;
	struct seen seen;

	(void)state;
	receive_on(active, 9);
	assert_done(rdma_connect(active, NULL));
	passive = next_request(listener, NULL);
	assert_cm_refused(rdma_reject, (passive, data, REJECT_DATA_MAX + 1), EINVAL, "148");
	assert_done(rdma_reject(passive, data, REJECT_DATA_MAX));
	seen = expect_cm(active, RDMA_CM_EVENT_REJECTED);
	assert_int_equal(seen.event.status, REJECT_CONSUMER);
	assert_filled(seen.data, REJECT_DATA_MAX, 4);
	expect(active->recv_cq, 9, IBV_WC_WR_FLUSH_ERR);
	expect_no_more(passive);
}

static void nobody_listening_is_a_rejection(void **state)
{
	struct rdma_cm_id *listener = make_listener("127.0.0.1", RDMA_PS_TCP);
	struct rdma_cm_id *early = with_qp(caller_of(listener));
	struct rdma_cm_id *late = with_qp(caller_of(listener));

	(void)state;
	assert_done(rdma_connect(early, NULL));
	assert_true(readable_within(listener->channel->fd, PATIENCE_MS));
	release(listener);
	expect_cm(early, RDMA_CM_EVENT_REJECTED);
	assert_done(rdma_connect(late, NULL));
	assert_int_equal(expect_cm(late, RDMA_CM_EVENT_REJECTED).event.status, REJECT_NO_SERVICE);
}

static void a_qp_that_cannot_be_readied_ends_both_sides(void **state)
{
	struct rdma_cm_id *listener = make_listener("127.0.0.1", RDMA_PS_TCP);
	struct rdma_cm_id *active = with_qp(caller_of(listener));
	struct ibv_qp_attr broken = { .qp_state = IBV_QPS_ERR };
	struct rdma_cm_id *passive;

	(void)state;
	assert_done(rdma_connect(active, NULL));
	assert_int_equal(ibv_modify_qp(active->qp, &broken, IBV_QP_STATE), 0);
	passive = with_qp(next_request(listener, NULL));
	assert_done(rdma_accept(passive, NULL));
	assert_refused(-expect_cm(active, RDMA_CM_EVENT_CONNECT_ERROR).event.status, EINVAL,
		       "ibv_modify_qp", "ERR");
	expect_cm(passive, RDMA_CM_EVENT_REJECTED);
	expect_no_more(active);
}

static struct endpoint *external_qp(struct rdma_cm_id *id)
{
	struct node *node = scratch(sizeof(*node));

	*node = (struct node){ id->verbs, id->pd };
	return make_endpoint(node, NULL);
}

static void bring_up(struct rdma_cm_id *id, const struct endpoint *endpoint)
{
	for (enum ibv_qp_state next = IBV_QPS_INIT; next <= IBV_QPS_RTS; next++) {
		struct ibv_qp_attr attr = { .qp_state = next };
		int mask = 0;

		assert_done(rdma_init_qp_attr(id, &attr, &mask));
		assert_int_equal(ibv_modify_qp(endpoint->qp, &attr, mask), 0);
	}
}

static void external_qps_connect_with_ece_and_notify(void **state)
{
	struct rdma_cm_id *listener = make_listener("127.0.0.1", RDMA_PS_TCP);
	struct rdma_cm_id *active = caller_of(listener);
	struct endpoint *ours = external_qp(active);
	struct rdma_conn_param param = { .qp_num = ours->qp->qp_num, .retry_count = 7 };
	struct ibv_ece offer = { .vendor_id = 0xabcdef, .options = 0x80000007 };
	struct ibv_qp_attr early = { .qp_state = IBV_QPS_RTR };
	struct rdma_cm_id *passive;
	struct endpoint *theirs;
	struct ibv_ece heard;
	int mask = 0;

	(void)state;
	assert_cm_refused(rdma_init_qp_attr, (active, &early, &mask), EINVAL, "");
	assert_cm_refused(rdma_set_local_ece, (active, &(struct ibv_ece){ 0 }), EINVAL, "vendor");
	assert_done(rdma_set_local_ece(active, &offer));
	assert_done(rdma_connect(active, &param));
	passive = next_request(listener, NULL);
	assert_done(rdma_get_remote_ece(passive, &heard));
	assert_memory_equal(&heard, &offer, sizeof(offer));

	theirs = external_qp(passive);
	bring_up(passive, theirs);
	offer.options = 3;
	assert_done(rdma_set_local_ece(passive, &offer));
	param.qp_num = theirs->qp->qp_num;
	assert_done(rdma_accept(passive, &param));
	assert_int_equal(expect_cm(active, RDMA_CM_EVENT_CONNECT_RESPONSE).event.param.conn.qp_num,
			 param.qp_num);
	assert_done(rdma_get_remote_ece(active, &heard));
	assert_int_equal(heard.options, 3);
	bring_up(active, ours);

	/* Data overtakes the RTU. */
	pair_of(ours, theirs);
	assert_delivers(ours, theirs);
	assert_cm_refused(rdma_notify, (passive, IBV_EVENT_QP_FATAL), EINVAL, "COMM_EST");
	assert_done(rdma_notify(passive, IBV_EVENT_COMM_EST));
	expect_cm(passive, RDMA_CM_EVENT_ESTABLISHED);
	assert_done(rdma_establish(active));
	assert_int_equal(cm_errno(rdma_notify(passive, IBV_EVENT_COMM_EST)), EISCONN);
	expect_no_more(passive);

	assert_done(rdma_disconnect(active));
	expect_cm(passive, RDMA_CM_EVENT_DISCONNECTED);
	assert_int_equal(state_of(theirs), IBV_QPS_RTS);
}

static void ece_can_be_rejected_and_is_not_for_the_librarys_qps(void **state)
{
	struct rdma_cm_id *listener = make_listener("127.0.0.1", RDMA_PS_TCP);
	struct rdma_cm_id *active = with_qp(caller_of(listener));
	struct ibv_ece ece = { .vendor_id = 1 };

	(void)state;
	assert_cm_refused(rdma_set_local_ece, (active, &ece), EINVAL, "program's own");
	assert_cm_refused(rdma_get_remote_ece, (active, &ece), EINVAL, "program's own");
	assert_cm_refused(rdma_establish, (active), EINVAL, "has a QP");
	assert_done(rdma_connect(active, NULL));
	assert_done(rdma_reject_ece(next_request(listener, NULL), NULL, 0));
	assert_int_equal(expect_cm(active, RDMA_CM_EVENT_REJECTED).event.status,
			 REJECT_VENDOR_OPTION);
}

static void an_srq_serves_the_ids_qp(void **state)
{
	struct rdma_cm_id *listener = make_listener("127.0.0.1", RDMA_PS_TCP);
	struct rdma_cm_id *active = caller_of(listener);
	struct ibv_srq_init_attr attr = { .attr = { .max_wr = 100, .max_sge = 1 } };
	struct rdma_cm_id *passive;
	struct seen seen;

	(void)state;
	assert_done(rdma_create_srq(active, NULL, &attr));
	assert_true(attr.attr.max_wr >= 100);
	assert_cm_refused(rdma_create_srq, (active, NULL, &attr), EINVAL, "already has an SRQ");
	assert_ptr_equal(with_qp(active)->qp->srq, active->srq);
	assert_true(active->recv_cq->cqe >= 100);
	assert_done(rdma_connect(active, NULL));
	passive = with_qp(next_request(listener, &seen));
	assert_true(seen.event.param.conn.srq);
	assert_done(rdma_accept(passive, NULL));
	expect_cm(active, RDMA_CM_EVENT_ESTABLISHED);
	assert_carries(passive, active);
}

static void assert_ends_once(struct rdma_cm_id *id)
{
	assert_int_equal(expect_cm(id, RDMA_CM_EVENT_DISCONNECTED).event.status, 0);
	expect(id->recv_cq, 8, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(attributes_of(id->qp).qp_state, IBV_QPS_ERR);
	assert_done(rdma_disconnect(id));
	expect_no_more(id);
}

static void disconnect_one(unsigned int index, void *ids)
{
	assert_done(rdma_disconnect(((struct rdma_cm_id **)ids)[index]));
}

static void either_side_or_both_can_disconnect(void **state)
{
	static const struct {
		unsigned int first, count;
	} turns[] = { { 0, 1 }, { 1, 1 }, { 0, 2 } };

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(turns); i++) {
		struct connection made = make_connection();
		struct rdma_cm_id *ids[] = { made.active, made.passive };

		receive_on(made.active, 8);
		receive_on(made.passive, 8);
		join_threads(start_threads(turns[i].count, disconnect_one, &ids[turns[i].first]));
		assert_ends_once(made.active);
		assert_ends_once(made.passive);
	}
}

static void destroying_an_id_disconnects_its_peer(void **state)
{
	struct connection made = make_connection();

	(void)state;
	receive_on(made.passive, 8);
	release(made.active);
	assert_ends_once(made.passive);
}

static void the_program_may_destroy_the_qp_by_itself(void **state)
{
	struct connection made = make_connection();

	(void)state;
	assert_int_equal(ibv_destroy_qp(made.passive->qp), 0);
	assert_done(rdma_disconnect(made.active));
	expect_cm(made.passive, RDMA_CM_EVENT_DISCONNECTED);
	made.passive->qp = NULL;
}

static void connect_and_stay(int socket, void *port)
{
	struct rdma_cm_id *id = with_qp(make_routed("127.0.0.1", *(uint16_t *)port, RDMA_PS_TCP));

	assert_done(rdma_connect(id, NULL));
	expect_cm(id, RDMA_CM_EVENT_ESTABLISHED);
	meet(socket);
}

static void killing_the_peer_disconnects_and_flushes(void **state)
{
	struct rdma_cm_id *listener = make_listener("127.0.0.1", RDMA_PS_TCP);
	uint16_t port = port_of(listener);
	struct child *child = spawn(connect_and_stay, &port);
	struct rdma_cm_id *id = with_qp(next_request(listener, NULL));
	struct ibv_mr *mr = receive_on(id, 8);
	struct ibv_wc sent;

	(void)state;
	assert_done(rdma_accept(id, NULL));
	expect_cm(id, RDMA_CM_EVENT_ESTABLISHED);
	/* The peer has no receive for it, so it stays pending. */
	assert_done(rdma_post_send(id, NULL, mr->addr, 8, mr, 0));
	kill_child(child);
	assert_ends_once(id);
	sent = next_completion(id->send_cq);
	assert_true(sent.status == IBV_WC_WR_FLUSH_ERR || sent.status == IBV_WC_RETRY_EXC_ERR);
}

static struct rdma_cm_id *create_endpoint(uint16_t port, struct rdma_addrinfo hints)
{
	struct ibv_qp_init_attr attr = small_qp(0);
	struct rdma_addrinfo *place = NULL;
	struct rdma_cm_id *id = NULL;
	char service[8];

	(void)snprintf(service, sizeof(service), "%u", port);
	assert_int_equal(rdma_getaddrinfo("127.0.0.1", service, &hints, &place), 0);
	assert_done(rdma_create_ep(&id, place, NULL, &attr));
	rdma_freeaddrinfo(place);
	return id;
}

enum {
	CALLERS = 4,
	CALLS = 5,
};

/* Even threads serve and odd ones call. Each call's number goes there and back. */
static void serve_or_call(unsigned int index, void *listener)
{
	for (unsigned int call = 0; call < CALLS; call++) {
		uint8_t number = index * CALLS + call;
		struct rdma_conn_param param = { .private_data = &number, .private_data_len = 1 };
		struct rdma_cm_id *id = NULL;

		if (index % 2) {
			id = create_endpoint(port_of(listener), (struct rdma_addrinfo){ 0 });
			assert_done(rdma_connect(id, &param));
			assert_memory_equal(id->event->param.conn.private_data, &number, 1);
		} else {
			assert_done(rdma_get_request(listener, &id));
			number = *(const uint8_t *)id->event->param.conn.private_data;
			assert_done(rdma_accept(id, &param));
		}
		assert_int_equal(id->event->event, RDMA_CM_EVENT_ESTABLISHED);
		assert_int_equal(attributes_of(id->qp).qp_state, IBV_QPS_RTS);
		assert_done(rdma_disconnect(id));
		assert_int_equal(id->event->event, RDMA_CM_EVENT_DISCONNECTED);
		assert_done(rdma_disconnect(id));
		rdma_destroy_ep(id);
	}
}

static void synchronous_endpoints_work_from_many_threads(void **state)
{
	struct rdma_cm_id *listener =
		own_id(create_endpoint(0, (struct rdma_addrinfo){ .ai_flags = RAI_PASSIVE }));

	(void)state;
	assert_null(listener->qp);
	assert_done(rdma_listen(listener, CALLERS));
	join_threads(start_threads(2 * CALLERS, serve_or_call, listener));
}

static void synchronous_calls_return_their_failures(void **state)
{
	struct rdma_cm_id *deaf =
		own_id(create_endpoint(0, (struct rdma_addrinfo){ .ai_flags = RAI_PASSIVE }));
	struct rdma_cm_id *id = own_id(create_endpoint(port_of(deaf), (struct rdma_addrinfo){ 0 }));
	struct rdma_cm_id *listener = make_listener("127.0.0.1", RDMA_PS_TCP);
	struct rdma_addrinfo taken = { .ai_flags = RAI_PASSIVE,
				       .ai_port_space = RDMA_PS_TCP,
				       .ai_src_addr = rdma_get_local_addr(listener) };
	struct rdma_cm_id *none = NULL;

	(void)state;
	assert_cm_refused(rdma_connect, (id, NULL), ECONNREFUSED, "reason 8");
	assert_int_equal(id->event->event, RDMA_CM_EVENT_REJECTED);
	assert_cm_refused(rdma_get_request, (deaf, &none), EINVAL, "not listening");
	assert_cm_refused(rdma_get_request, (listener, &none), EINVAL, "event channel");
	assert_refused(cm_errno(rdma_create_ep(&none, &taken, NULL, NULL)), EADDRINUSE,
		       "rdma_bind_addr", "already has");
	assert_null(none);
}

static void xrc_endpoints_get_a_domain_and_an_srq(void **state)
{
	struct rdma_addrinfo hints = { .ai_flags = RAI_PASSIVE,
				       .ai_qp_type = IBV_QPT_XRC_RECV,
				       .ai_port_space = RDMA_PS_IB };
	struct rdma_cm_id *listener = own_id(create_endpoint(0, hints));
	struct ibv_srq_init_attr attr = { .attr = { .max_wr = 4, .max_sge = 1 } };
	struct ibv_send_wr wr = { .wr_id = 2, .opcode = IBV_WR_SEND }, *bad;
	struct rdma_cm_id *active, *passive = NULL;

	(void)state;
	assert_done(rdma_listen(listener, 1));
	hints.ai_flags = 0;
	hints.ai_qp_type = IBV_QPT_XRC_SEND;
	active = own_id(create_endpoint(port_of(listener), hints));
	assert_done(rdma_migrate_id(active, make_event_channel()));
	assert_done(rdma_connect(active, NULL));
	assert_done(rdma_get_request(listener, &passive));
	assert_done(rdma_migrate_id(own_id(passive), make_event_channel()));
	assert_done(rdma_create_srq(passive, NULL, &attr));
	assert_done(rdma_accept(passive, NULL));
	expect_cm(active, RDMA_CM_EVENT_ESTABLISHED);

	receive_on(passive, 1);
	assert_int_equal(ibv_get_srq_num(passive->srq, &wr.qp_type.xrc.remote_srqn), 0);
	assert_int_equal(ibv_post_send(active->qp, &wr, &bad), 0);
	expect_success(passive->recv_cq, 1);
	expect_success(active->send_cq, 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_connection_carries_sends_writes_and_reads),
		rig_test(wildcards_take_each_loopback_address),
		rig_test(parameters_and_private_data_reach_the_peer),
		rig_test(options_reach_the_qps),
		rig_test(a_rejection_has_its_reason_and_data_and_flushes),
		rig_test(nobody_listening_is_a_rejection),
		rig_test(a_qp_that_cannot_be_readied_ends_both_sides),
		rig_test(external_qps_connect_with_ece_and_notify),
		rig_test(ece_can_be_rejected_and_is_not_for_the_librarys_qps),
		rig_test(an_srq_serves_the_ids_qp),
		rig_test(either_side_or_both_can_disconnect),
		rig_test(destroying_an_id_disconnects_its_peer),
		rig_test(the_program_may_destroy_the_qp_by_itself),
		rig_test(killing_the_peer_disconnects_and_flushes),
		rig_test(synchronous_endpoints_work_from_many_threads),
		rig_test(synchronous_calls_return_their_failures),
		rig_test(xrc_endpoints_get_a_domain_and_an_srq),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Bad input gets Linux's errno and a sentence, and changes nothing. */
#include "tests/system/rig/rig.h"

static void assert_modify_refused(const struct endpoint *endpoint, struct ibv_qp_attr *attr,
				  int mask, const char *cause)
{
	struct ibv_qp_attr before, after;
	struct ibv_qp_init_attr init;
	const int everything = (IBV_QP_DEST_QPN << 1) - 1;

	memset(&before, 0, sizeof(before));
	memset(&after, 0, sizeof(after));
	assert_int_equal(ibv_query_qp(endpoint->qp, &before, everything, &init), 0);
	assert_refused(ibv_modify_qp(endpoint->qp, attr, mask), EINVAL, "ibv_modify_qp", cause);
	assert_int_equal(endpoint->qp->state, before.qp_state);
	assert_int_equal(ibv_query_qp(endpoint->qp, &after, everything, &init), 0);
	assert_memory_equal(&before, &after, sizeof(before));
}

static void illegal_transitions_are_refused(void **state)
{
	static const struct {
		enum ibv_qp_state from, to;
	} illegal[] = {
		{ IBV_QPS_RESET, IBV_QPS_RTR }, { IBV_QPS_RESET, IBV_QPS_RTS },
		{ IBV_QPS_INIT, IBV_QPS_RTS },	{ IBV_QPS_RTR, IBV_QPS_INIT },
		{ IBV_QPS_RTR, IBV_QPS_RTR },	{ IBV_QPS_RTS, IBV_QPS_INIT },
		{ IBV_QPS_RTS, IBV_QPS_RTR },
	};
	struct pair pair = make_pair(state, NULL);
	struct ibv_qp_attr attr;

	for (size_t i = 0; i < ARRAY_SIZE(illegal); i++) {
		const int mask = step_attributes(pair.a, &default_path, illegal[i].to, &attr);

		raise_to(pair.a, &default_path, illegal[i].from);
		assert_modify_refused(pair.a, &attr, mask, "");
	}
	attr.qp_state = 99;
	assert_modify_refused(pair.a, &attr, IBV_QP_STATE, "state");
	connect_pair(pair, &default_path);
	assert_delivers(pair.a, pair.b);
}

static void missing_and_stray_attributes_are_refused(void **state)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UD };

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		struct pair pair = make_pair(state, &(struct shape){ .type = types[i] });
		const int stray = types[i] == IBV_QPT_RC ? IBV_QP_QKEY : IBV_QP_TIMEOUT;

		for (enum ibv_qp_state next = IBV_QPS_INIT; next <= IBV_QPS_RTS; next++) {
			struct ibv_qp_attr attr;
			const int mask = step_attributes(pair.a, &default_path, next, &attr);

			for (int bit = IBV_QP_STATE << 1; bit <= mask; bit <<= 1)
				if (mask & bit)
					assert_modify_refused(pair.a, &attr, mask & ~bit,
							      bit == IBV_QP_PORT ? "port" : "");
			assert_modify_refused(pair.a, &attr, mask | stray,
					      types[i] == IBV_QPT_RC ? "qkey" : "timeout");
			raise_to(pair.a, &default_path, next);
		}
		connect_pair(pair, &default_path);
		assert_delivers(pair.a, pair.b);
	}
}

/* The step to @state is refused if one field has this value. */
#define assert_value_refused(endpoint, state, field, value, cause)                                 \
	do {                                                                                       \
		struct ibv_qp_attr attr;                                                           \
		const int mask = step_attributes(endpoint, &default_path, state, &attr);           \
                                                                                                   \
		raise_to(endpoint, &default_path, (state)-1);                                      \
		attr.field = (value);                                                              \
		assert_modify_refused(endpoint, &attr, mask, cause);                               \
	} while (0)

static void values_out_of_range_are_refused(void **state)
{
	struct pair pair = make_pair(state, NULL);

	assert_value_refused(pair.a, IBV_QPS_INIT, port_num, 2, "port");
	assert_value_refused(pair.a, IBV_QPS_INIT, pkey_index, 100, "key");
	assert_value_refused(pair.a, IBV_QPS_RTR, ah_attr.is_global, 0, "GID");
	assert_value_refused(pair.a, IBV_QPS_RTR, ah_attr.grh.sgid_index, 200, "GID");
	assert_value_refused(pair.a, IBV_QPS_RTR, path_mtu, IBV_MTU_4096 + 1, "MTU");
	assert_value_refused(pair.a, IBV_QPS_RTR, path_mtu, 0, "MTU");
	assert_value_refused(pair.a, IBV_QPS_RTR, max_dest_rd_atomic, 255, "atomic");
	assert_value_refused(pair.a, IBV_QPS_RTS, max_rd_atomic, 255, "atomic");
	assert_value_refused(pair.a, IBV_QPS_RTS, timeout, 32, "timeout");
	connect_pair(pair, &default_path);
	assert_delivers(pair.a, pair.b);
}

static void an_address_needs_a_gid(void **state)
{
	struct node *node = open_node();
	struct ibv_ah_attr attr = { .port_num = PORT, .dlid = 1 };
	struct ibv_port_attr port;

	(void)state;
	assert_int_equal(ibv_query_port(node->context, PORT, &port), 0);
	assert_true(port.flags & IBV_QPF_GRH_REQUIRED);
	assert_refused(errno_of(ibv_create_ah(node->pd, &attr)), EINVAL, "ibv_create_ah", "GID");
}

static struct ibv_qp_init_attr least_qp(struct node *node)
{
	struct ibv_cq *cq = make_cq(node, 1, NULL);

	return (struct ibv_qp_init_attr){
		.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1, 0 }
	};
}

static void sizes_above_the_limits_are_refused(void **state)
{
	struct node *node = open_node();
	const struct ibv_qp_init_attr least = least_qp(node);
	struct ibv_qp_init_attr attrs[] = { least, least, least, least, least };
	struct ibv_context *context = node->context;
	struct ibv_device_attr limits;

	(void)state;
	assert_int_equal(ibv_query_device(context, &limits), 0);
	attrs[0].cap.max_send_wr = limits.max_qp_wr + 1;
	attrs[1].cap.max_recv_wr = UINT32_MAX;
	attrs[2].cap.max_send_sge = limits.max_sge + 1;
	attrs[3].cap.max_recv_sge = limits.max_sge + 1;
	attrs[4].send_cq = NULL;
	for (size_t i = 0; i < ARRAY_SIZE(attrs); i++)
		assert_refused(errno_of(ibv_create_qp(node->pd, &attrs[i])), EINVAL,
			       "ibv_create_qp", "");

	assert_refused(errno_of(ibv_create_cq(context, 0, NULL, NULL, 0)), EINVAL, "ibv_create_cq",
		       "");
	assert_refused(errno_of(ibv_create_cq(context, limits.max_cqe + 1, NULL, NULL, 0)), EINVAL,
		       "ibv_create_cq", "");
	assert_refused(errno_of(ibv_create_cq(context, 1, NULL, NULL, context->num_comp_vectors)),
		       EINVAL, "ibv_create_cq", "vector");
}

static void probing_for_the_inline_limit_is_quiet(void **state)
{
	struct node *node = open_node();
	const struct ibv_qp_init_attr least = least_qp(node);
	uint32_t granted = 0;
	int error = 0;

	(void)state;
	capture_stderr();
	while (!error && granted < MIB) {
		struct ibv_qp_init_attr attr = least;
		struct ibv_qp *qp;

		attr.cap.max_inline_data = granted + 1;
		qp = ibv_create_qp(node->pd, &attr);
		error = errno_of(qp);
		if (qp) {
			assert_true(attr.cap.max_inline_data > granted);
			granted = attr.cap.max_inline_data;
			assert_int_equal(ibv_destroy_qp(qp), 0);
		}
	}
	assert_string_equal(captured_stderr(), "");
	assert_int_equal(error, EINVAL);
	assert_true(granted >= 220);
}

static void objects_in_use_cannot_be_destroyed(void **state)
{
	struct node *node = open_node(), *with_mr = sibling_node(node);
	struct ibv_comp_channel *channel = make_channel(node);
	struct endpoint *b = make_endpoint(node, &(struct shape){ .channel = channel });
	struct pair pair = connect_pair(pair_of(make_endpoint(node, NULL), b), &default_path);

	(void)state;
	make_mr(with_mr, b->buffer, b->size, 0);
	assert_refused(ibv_dealloc_pd(node->pd), EBUSY, "ibv_dealloc_pd", "");
	assert_refused(ibv_dealloc_pd(with_mr->pd), EBUSY, "ibv_dealloc_pd", "");
	assert_refused(ibv_destroy_cq(b->send_cq), EBUSY, "ibv_destroy_cq", "");
	assert_refused(ibv_destroy_cq(b->recv_cq), EBUSY, "ibv_destroy_cq", "");
	assert_refused(ibv_destroy_comp_channel(channel), EBUSY, "ibv_destroy_comp_channel", "");

	assert_int_equal(ibv_req_notify_cq(b->recv_cq, 0), 0);
	assert_delivers(pair.a, pair.b);
	assert_ptr_equal(next_cq_event(channel), b->recv_cq);
	assert_delivers(pair.b, pair.a);
}

static void raw_packet_qps_are_refused(void **state)
{
	struct node *node = open_node();
	struct ibv_qp_init_attr qp = least_qp(node);

	(void)state;
	qp.qp_type = IBV_QPT_RAW_PACKET;
	assert_refused(errno_of(ibv_create_qp(node->pd, &qp)), EOPNOTSUPP, "ibv_create_qp", "");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(illegal_transitions_are_refused),
		rig_test(missing_and_stray_attributes_are_refused),
		rig_test(values_out_of_range_are_refused),
		rig_test(an_address_needs_a_gid),
		rig_test(sizes_above_the_limits_are_refused),
		rig_test(probing_for_the_inline_limit_is_quiet),
		rig_test(objects_in_use_cannot_be_destroyed),
		rig_test(raw_packet_qps_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

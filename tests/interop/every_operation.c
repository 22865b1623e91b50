/*
 * Every operation of every type of QP, from a requester on one host to a responder on another.
 * Each side prints what it asked for the frames that it sends, a line for each QP.
 *
 *     every_operation request|respond UNIX_SOCKET GID_INDEX
 */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "tests/system/rig/flush.h"

enum {
	WORD = 8,
	SHORT = 61,
	LONG = 5001,
	/* The part of the buffer that is used. */
	SLOT = 8 << 10,
	IMMEDIATE = 0x01020304,
};

enum types {
	RC = 1 << 0,
	UC = 1 << 1,
	UD = 1 << 2,
	XRC = 1 << 3,
	RELIABLE = RC | XRC,
	CONNECTED = RELIABLE | UC,
};

static const struct kind {
	enum types bit;
	enum ibv_qp_type type;
	enum ibv_mtu mtu;
	struct ibv_global_route route;
} kinds[] = {
	{ RC,
	  IBV_QPT_RC,
	  IBV_MTU_512,
	  { .traffic_class = 0x68, .hop_limit = 9, .flow_label = 0x12345 } },
	{ UC,
	  IBV_QPT_UC,
	  IBV_MTU_256,
	  { .traffic_class = 0xb8, .hop_limit = 254, .flow_label = 0xfedcb } },
	{ UD,
	  IBV_QPT_UD,
	  IBV_MTU_1024,
	  { .traffic_class = 0x20, .hop_limit = 1, .flow_label = 7 } },
	{ XRC, IBV_QPT_XRC_SEND, IBV_MTU_1024, { .hop_limit = 33 } },
};

static const struct step {
	enum ibv_wr_opcode opcode;
	uint32_t length;
	unsigned int types;
	bool takes_receive;
} steps[] = {
	{ IBV_WR_RDMA_WRITE, SHORT, CONNECTED, false },
	{ IBV_WR_RDMA_WRITE, LONG, CONNECTED, false },
	{ IBV_WR_RDMA_WRITE_WITH_IMM, SHORT, CONNECTED, true },
	{ IBV_WR_RDMA_WRITE_WITH_IMM, LONG, CONNECTED, true },
	{ IBV_WR_RDMA_READ, SHORT, RELIABLE, false },
	{ IBV_WR_RDMA_READ, LONG, RELIABLE, false },
	{ IBV_WR_ATOMIC_CMP_AND_SWP, WORD, RELIABLE, false },
	{ IBV_WR_ATOMIC_FETCH_AND_ADD, WORD, RELIABLE, false },
	{ IBV_WR_ATOMIC_WRITE, WORD, RELIABLE, false },
	{ (enum ibv_wr_opcode)IBV_WR_FLUSH, SHORT, RELIABLE, false },
	/* An XRC target has no send queue with which to bind a window. */
	{ IBV_WR_SEND_WITH_INV, SHORT, RC, true },
	{ IBV_WR_SEND_WITH_INV, LONG, RC, true },
	{ IBV_WR_SEND, SHORT, CONNECTED | UD, true },
	{ IBV_WR_SEND, LONG, CONNECTED, true },
	{ IBV_WR_SEND_WITH_IMM, SHORT, CONNECTED | UD, true },
	{ IBV_WR_SEND_WITH_IMM, LONG, CONNECTED, true },
};

/* What the requester has to know before a step. */
struct invitation {
	uint32_t srqn;
	uint32_t window_key;
};

static bool requesting;
static uint8_t gid_index;
static int channel;

static int destroy_ah(void *ah)
{
	return ibv_destroy_ah(ah);
}

static int destroy_mw(void *mw)
{
	return ibv_dealloc_mw(mw);
}

static void connect_as(struct endpoint *endpoint, const struct kind *kind)
{
	struct ibv_global_route route = kind->route;
	struct ibv_qp_attr attr;

	assert_int_equal(
		ibv_query_gid(endpoint->node->context, PORT, gid_index, endpoint->self.gid), 0);
	tell(channel, &endpoint->self, sizeof(endpoint->self));
	hear(channel, &endpoint->peer, sizeof(endpoint->peer));
	route.dgid = endpoint->peer.gid[0];
	route.sgid_index = gid_index;
	/* So that an answer cannot pass by copying its request. */
	route.hop_limit += requesting;
	for (enum ibv_qp_state next = IBV_QPS_INIT; next <= IBV_QPS_RTS; next++) {
		int mask = step_attributes(endpoint, &default_path, next, &attr);

		attr.qp_access_flags |= IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_FLUSH_GLOBAL;
		attr.ah_attr.grh = route;
		attr.path_mtu = kind->mtu;
		assert_int_equal(ibv_modify_qp(endpoint->qp, &attr, mask), 0);
	}
	endpoint->ah = defer(destroy_ah, ibv_create_ah(endpoint->node->pd, &attr.ah_attr));
	printf("{\"qpn\": %u, \"traffic_class\": %u, \"hop_limit\": %u, \"flow_label\": %u, "
	       "\"mtu\": %u}\n",
	       endpoint->peer.qpn, route.traffic_class, route.hop_limit, route.flow_label,
	       128U << kind->mtu);
}

static void flush(const struct endpoint *from, uint32_t length, uint32_t srqn)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(from->qp);

	ibv_wr_start(qp);
	qp->wr_id = 1;
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_flush(qp, from->peer.rkey, from->peer.buffer, length, IBV_FLUSH_GLOBAL,
		     IBV_FLUSH_RANGE);
	if (from->qp->qp_type == IBV_QPT_XRC_SEND)
		ibv_wr_set_xrc_srqn(qp, srqn);
	assert_int_equal(ibv_wr_complete(qp), 0);
}

static bool is_atomic(const struct step *step)
{
	return step->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
	       step->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static bool is_flush(const struct step *step)
{
	return (int)step->opcode == IBV_WR_FLUSH;
}

static bool has_immediate(const struct step *step)
{
	return step->opcode == IBV_WR_SEND_WITH_IMM || step->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

/* The requester's bytes are of seed 1 and the responder's of seed 2. */
static void request(const struct endpoint *from, const struct step *step)
{
	struct invitation invitation;
	struct request request;

	fill(from->buffer, SLOT, 1);
	hear(channel, &invitation, sizeof(invitation));
	prepare(&request, from, step->opcode, 1, 0, step->length);
	request.wr.qp_type.xrc.remote_srqn = invitation.srqn;
	request.wr.imm_data = has_immediate(step) ? htobe32(IMMEDIATE) : invitation.window_key;
	if (is_atomic(step)) {
		request.wr.wr.atomic.rkey = from->peer.rkey;
		request.wr.wr.atomic.compare_add = 0x1112131415161718;
		request.wr.wr.atomic.swap = 0x2122232425262728;
	}
	if (is_flush(step))
		flush(from, step->length, invitation.srqn);
	else
		submit(from, &request);
	expect_success(from->send_cq, 1);
	if (is_atomic(step) || step->opcode == IBV_WR_RDMA_READ)
		assert_filled(from->buffer, step->length, 2);
	meet(channel);
}

static uint32_t bind_window(const struct endpoint *at)
{
	struct ibv_mw *mw = defer(destroy_mw, ibv_alloc_mw(at->node->pd, IBV_MW_TYPE_2));
	struct request request;

	prepare(&request, at, IBV_WR_BIND_MW, 1, 0, 0);
	request.wr.bind_mw.mw = mw;
	request.wr.bind_mw.rkey = ibv_inc_rkey(mw->rkey);
	request.wr.bind_mw.bind_info =
		(struct ibv_mw_bind_info){ at->mr, at->self.buffer, WORD, IBV_ACCESS_REMOTE_READ };
	submit(at, &request);
	expect_success(at->send_cq, 1);
	return request.wr.bind_mw.rkey;
}

static void respond(const struct endpoint *at, struct ibv_srq *srq, const struct step *step)
{
	const struct invitation invitation = {
		.srqn = srq ? number_of(srq) : 0,
		.window_key = step->opcode == IBV_WR_SEND_WITH_INV ? bind_window(at) : 0,
	};
	size_t start = at->qp->qp_type == IBV_QPT_UD ? GRH_SIZE : 0;
	struct ibv_wc completion;

	fill(at->buffer, SLOT, 2);
	if (step->takes_receive && srq)
		post_shared(srq, at, 1, 0, SLOT);
	else if (step->takes_receive)
		post_recv(at, 1, 0, SLOT);
	tell(channel, &invitation, sizeof(invitation));
	if (step->takes_receive) {
		completion = expect_success(at->recv_cq, 1);
		assert_int_equal(completion.byte_len, start + step->length);
		assert_filled(at->buffer + start, step->length, 1);
		if (has_immediate(step))
			assert_int_equal(be32toh(completion.imm_data), IMMEDIATE);
		if (invitation.window_key)
			assert_int_equal(completion.invalidated_rkey, invitation.window_key);
	}
	meet(channel);
}

static void run_kind(struct node *node, const struct kind *kind)
{
	const struct shape shape = {
		.type = kind->type,
		.send_ops = kind->bit & RELIABLE ? IBV_QP_EX_WITH_FLUSH : 0,
		.more_access =
			IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_FLUSH_GLOBAL | IBV_ACCESS_MW_BIND,
	};
	struct endpoint *endpoint = make_endpoint(node, &shape);
	struct ibv_srq *srq = NULL;

	if (kind->bit == XRC && !requesting) {
		struct ibv_xrcd *xrcd = try_open_xrcd(node, -1, O_CREAT);

		srq = make_xrc_srq(node, xrcd, endpoint->recv_cq);
		endpoint->qp = make_xrc_endpoint(node, xrcd)->qp;
		endpoint->self.qpn = endpoint->qp->qp_num;
	}
	connect_as(endpoint, kind);
	for (const struct step *step = steps; step < steps + ARRAY_SIZE(steps); step++) {
		if (!(step->types & kind->bit))
			continue;
		if (requesting)
			request(endpoint, step);
		else
			respond(endpoint, srq, step);
	}
}

static void every_operation_succeeds(void **state)
{
	struct node *node = open_node();

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		run_kind(node, &kinds[i]);
}

/* The responder listens, and says when it does. */
static int open_channel(const char *path)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);

	snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
	if (requesting)
		return connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ? -1 : fd;
	if (bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, 1) < 0)
		return -1;
	puts("listening");
	fflush(stdout);
	return accept(fd, NULL, NULL);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = { rig_test(every_operation_succeeds) };

	if (argc != 4)
		errx(2, "usage: every_operation request|respond UNIX_SOCKET GID_INDEX");
	requesting = !strcmp(argv[1], "request");
	gid_index = strtoul(argv[3], NULL, 10);
	channel = open_channel(argv[2]);
	if (channel < 0)
		err(1, "%s", argv[2]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}

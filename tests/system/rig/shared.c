/* Shared receive queues and XRC. */
#include "tests/system/rig/rig.h"

static int destroy_srq(void *srq)
{
	return ibv_destroy_srq(srq);
}

static int close_xrcd(void *xrcd)
{
	return ibv_close_xrcd(xrcd);
}

static int destroy_qp(void *qp)
{
	return ibv_destroy_qp(qp);
}

struct ibv_srq *make_srq(const struct node *node, uint32_t depth)
{
	struct ibv_srq_init_attr attr = { .attr = { .max_wr = depth, .max_sge = 2 } };

	return defer(destroy_srq, ibv_create_srq(node->pd, &attr));
}

int try_post_shared(struct ibv_srq *srq, const struct endpoint *at, uint64_t wr_id, size_t offset,
		    size_t length)
{
	struct ibv_sge sge = sge_at(at, offset, length);
	struct ibv_recv_wr wr = { .wr_id = wr_id, .sg_list = &sge, .num_sge = 1 }, *bad = NULL;
	int error = ibv_post_srq_recv(srq, &wr, &bad);

	if (error)
		assert_ptr_equal(bad, &wr);
	return error;
}

void post_shared(struct ibv_srq *srq, const struct endpoint *at, uint64_t wr_id, size_t offset,
		 size_t length)
{
	assert_int_equal(try_post_shared(srq, at, wr_id, offset, length), 0);
}

struct ibv_xrcd *try_open_xrcd(const struct node *node, int fd, int flags)
{
	struct ibv_xrcd_init_attr attr = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = fd,
		.oflags = flags,
	};
	struct ibv_xrcd *xrcd = ibv_open_xrcd(node->context, &attr);

	return xrcd ? defer(close_xrcd, xrcd) : NULL;
}

struct ibv_srq *make_xrc_srq(const struct node *node, struct ibv_xrcd *xrcd, struct ibv_cq *cq)
{
	struct ibv_srq_init_attr_ex attr = {
		.attr = { .max_wr = 16, .max_sge = 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
			     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = node->pd,
		.xrcd = xrcd,
		.cq = cq,
	};

	return defer(destroy_srq, ibv_create_srq_ex(node->context, &attr));
}

uint32_t number_of(struct ibv_srq *srq)
{
	uint32_t number = 0;

	assert_int_equal(ibv_get_srq_num(srq, &number), 0);
	return number;
}

struct endpoint *make_xrc_endpoint(struct node *node, struct ibv_xrcd *xrcd)
{
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = IBV_QPT_XRC_RECV,
		.comp_mask = IBV_QP_INIT_ATTR_XRCD,
		.xrcd = xrcd,
	};
	struct endpoint *endpoint =
		make_endpoint(node, &(struct shape){ .type = IBV_QPT_XRC_SEND });

	if (!xrcd)
		return endpoint;
	release(endpoint->qp);
	attr.qp_context = endpoint;
	endpoint->qp = defer(destroy_qp, ibv_create_qp_ex(node->context, &attr));
	endpoint->cap = attr.cap;
	endpoint->self.qpn = endpoint->qp->qp_num;
	return endpoint;
}

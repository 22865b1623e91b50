/*
 * libefa: queries and QPs. Where later releases have more members than the headers that we may be
 * built with, the structure is declared again here.
 */
#include "client/verbs/efa.h"

#include <infiniband/efadv.h>
#include <inttypes.h>

#include "client/verbs/queues.h"
#include "proto/srd.h"

enum {
	CAPS_RDMA_READ = 1 << 0,
	CAPS_RNR_RETRY = 1 << 1,
	CAPS_CQ_WITH_SGID = 1 << 2,
	CAPS_RDMA_WRITE = 1 << 3,
	CAPS_UNSOLICITED_WRITE_RECV = 1 << 4,

	QP_UNSOLICITED_WRITE_RECV = 1 << 0,
	/* Any QP can, so these two only have to be known. */
	QP_INLINE_WRITE = 1 << 1,
	SQ_DEPTH_INLINE_WRITE = 1 << 0,
};

struct device_attributes {
	uint64_t comp_mask;
	uint32_t max_sq_wr;
	uint32_t max_rq_wr;
	uint16_t max_sq_sge;
	uint16_t max_rq_sge;
	uint16_t inline_buf_size;
	uint16_t inline_buf_size_ex;
	uint32_t device_caps;
	uint32_t max_rdma_size;
};

struct qp_options {
	uint64_t comp_mask;
	uint32_t driver_qp_type;
	uint16_t flags;
	/* All service levels are served alike. */
	uint8_t sl;
};

struct mr_attributes {
	uint64_t comp_mask;
	uint16_t ic_id_validity;
	uint16_t ic_ids[3];
};

struct sq_shape {
	uint64_t comp_mask;
	uint32_t flags;
	uint32_t max_send_sge;
	uint32_t max_rdma_sge;
	uint32_t max_inline_data;
};

struct rq_shape {
	uint64_t comp_mask;
	uint32_t max_recv_sge;
};

_Static_assert(offsetof(struct device_attributes, max_rdma_size) ==
		       offsetof(struct efadv_device_attr, max_rdma_size),
	       "the layout is libefa's");

int efa_check_call(struct ibv_context *verbs, uint32_t inlen, size_t least, struct refusal *refusal)
{
	if (!context_is_efa(verbs))
		return -EOPNOTSUPP;
	if (inlen < least)
		return refuse(refusal, -EINVAL, "inlen is %u, and must be at least %zu", inlen,
			      least);
	return 0;
}

int efa_take_input(struct ibv_context *verbs, struct efa_input input, void *to,
		   struct refusal *refusal)
{
	int error = efa_check_call(verbs, input.inlen, input.least, refusal);
	uint64_t comp_mask;

	if (error)
		return error;
	memcpy(&comp_mask, input.given, sizeof(comp_mask));
	if (comp_mask)
		return refuse(refusal, -EINVAL, "comp_mask bits %#" PRIx64 " are unknown",
			      comp_mask);
	for (size_t offset = input.known; offset < input.inlen; offset++)
		if (((const char *)input.given)[offset])
			return refuse(refusal, -EINVAL,
				      "byte %zu of the attributes is unknown, and must be 0",
				      offset);
	memcpy(to, input.given, MIN(input.known, (size_t)input.inlen));
	return 0;
}

int efadv_query_device(struct ibv_context *ibvctx, struct efadv_device_attr *attr, uint32_t inlen)
{
	static const struct device_attributes all = {
		.max_sq_wr = EFA_SEND_WR_MAX,
		.max_rq_wr = DEVICE_WR_MAX,
		.max_sq_sge = DEVICE_SGE_MAX,
		.max_rq_sge = DEVICE_SGE_MAX,
		.inline_buf_size = DEVICE_INLINE_MAX,
		.inline_buf_size_ex = DEVICE_INLINE_MAX,
		.device_caps = CAPS_RDMA_READ | CAPS_RNR_RETRY | CAPS_CQ_WITH_SGID |
			       CAPS_RDMA_WRITE | CAPS_UNSOLICITED_WRITE_RECV,
		.max_rdma_size = SRD_RDMA_SIZE_MAX,
	};
	struct refusal refusal = { "" };
	int error = efa_check_call(ibvctx, inlen, END_OF(struct device_attributes, inline_buf_size),
				   &refusal);

	if (error)
		return fail_errno(__func__, error, &refusal);
	copy_sized(attr, inlen, &all, sizeof(all));
	return 0;
}

/* No interconnect leads to a region, so none of the ids is valid. */
int efadv_query_mr(struct ibv_mr *ibvmr, struct efadv_mr_attr *attr, uint32_t inlen)
{
	struct refusal refusal = { "" };
	int error = efa_check_call(ibvmr->context, inlen, sizeof(struct mr_attributes), &refusal);

	if (error)
		return fail_errno(__func__, error, &refusal);
	memset(attr, 0, inlen);
	return 0;
}

static int check_limit(const char *name, uint32_t value, uint32_t limit, struct refusal *refusal)
{
	if (value <= limit)
		return 0;
	return refuse(refusal, -EINVAL, "%s %u is above the limit of %u", name, value, limit);
}

static int check_flags(uint32_t flags, uint32_t known, struct refusal *refusal)
{
	if (!(flags & ~known))
		return 0;
	return refuse(refusal, -EINVAL, "flags %#x are unknown", flags & ~known);
}

/* These two return a negative errno. A queue's depth does not depend on the size of its entries. */
int efadv_get_max_sq_depth(struct ibv_context *ibvctx, struct efadv_sq_depth_attr *attr,
			   uint32_t inlen)
{
	struct sq_shape shape = { 0 };
	const struct efa_input input = { attr, inlen, sizeof(shape), sizeof(shape) };
	struct refusal refusal = { "" };
	int error = efa_take_input(ibvctx, input, &shape, &refusal);

	if (!error)
		error = check_flags(shape.flags, SQ_DEPTH_INLINE_WRITE, &refusal);
	if (!error)
		error = check_limit("max_send_sge", shape.max_send_sge, DEVICE_SGE_MAX, &refusal);
	if (!error)
		error = check_limit("max_rdma_sge", shape.max_rdma_sge, DEVICE_SGE_MAX, &refusal);
	if (!error)
		error = check_limit("max_inline_data", shape.max_inline_data, DEVICE_INLINE_MAX,
				    &refusal);
	return error ? -fail_errno(__func__, error, &refusal) : EFA_SEND_WR_MAX;
}

int efadv_get_max_rq_depth(struct ibv_context *ibvctx, struct efadv_rq_depth_attr *attr,
			   uint32_t inlen)
{
	const size_t size = END_OF(struct rq_shape, max_recv_sge);
	struct rq_shape shape = { 0 };
	struct refusal refusal = { "" };
	int error = efa_take_input(ibvctx, (struct efa_input){ attr, inlen, size, size }, &shape,
				   &refusal);

	if (!error)
		error = check_limit("max_recv_sge", shape.max_recv_sge, DEVICE_SGE_MAX, &refusal);
	return error ? -fail_errno(__func__, error, &refusal) : DEVICE_WR_MAX;
}

static int check_srd(const struct ibv_qp_init_attr_ex *attr, const struct qp_options *options,
		     struct refusal *refusal)
{
	int error =
		check_flags(options->flags, QP_UNSOLICITED_WRITE_RECV | QP_INLINE_WRITE, refusal);

	if (error)
		return error;
	if (attr->qp_type != IBV_QPT_DRIVER)
		return refuse(refusal, -EINVAL, "qp_type must be IBV_QPT_DRIVER");
	if (options->driver_qp_type != EFADV_QP_DRIVER_TYPE_SRD)
		return refuse(refusal, -EOPNOTSUPP, "driver_qp_type %u is not SRD, the only one",
			      options->driver_qp_type);
	if (attr->srq)
		return refuse(refusal, -EOPNOTSUPP, "SRD QPs do not take an SRQ");
	return 0;
}

static struct ibv_qp *create_srd(const char *call, struct ibv_context *verbs,
				 struct ibv_qp_init_attr_ex *attr, const void *given,
				 uint32_t inlen)
{
	const struct efa_input input = { given, inlen, END_OF(struct qp_options, driver_qp_type),
					 END_OF(struct qp_options, sl) };
	struct qp_options options = { 0 };
	struct refusal refusal = { "" };
	int error = efa_take_input(verbs, input, &options, &refusal);
	struct ibv_qp *qp;

	if (!error)
		error = check_srd(attr, &options, &refusal);
	if (error)
		return fail_null(call, error, &refusal);
	qp = verbs_qp_create(call, verbs, attr);
	/* In RESET, the engine does not look. */
	if (qp)
		qp_of(qp)->unsolicited_writes = options.flags & QP_UNSOLICITED_WRITE_RECV;
	return qp;
}

struct ibv_qp *efadv_create_qp_ex(struct ibv_context *ibvctx, struct ibv_qp_init_attr_ex *attr_ex,
				  struct efadv_qp_init_attr *efa_attr, uint32_t inlen)
{
	return create_srd(__func__, ibvctx, attr_ex, efa_attr, inlen);
}

struct ibv_qp *efadv_create_driver_qp(struct ibv_pd *ibvpd, struct ibv_qp_init_attr *attr,
				      uint32_t driver_qp_type)
{
	struct ibv_qp_init_attr_ex extended = qp_init_attr_extend(ibvpd, attr);
	const struct efadv_qp_init_attr options = { .driver_qp_type = driver_qp_type };
	struct ibv_qp *qp = create_srd(__func__, ibvpd->context, &extended, &options,
				       END_OF(struct qp_options, driver_qp_type));

	attr->cap = extended.cap;
	return qp;
}

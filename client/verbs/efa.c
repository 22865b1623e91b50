/* libefa: the calls that only a device of type efa answers. */
#include "client/verbs/efa.h"

#include <infiniband/efadv.h>
#include <inttypes.h>

#include "client/verbs/queues.h"

/* Where a member ends, which is how much of the structure a caller needs to have it. */
#define END_OF(type, member) (offsetof(type, member) + sizeof(((type *)NULL)->member))

/* Programs make these calls to learn whether a device is an EFA, so this has no sentence. */
static int check_device(struct ibv_context *verbs)
{
	return context_is_efa(verbs) ? 0 : -EOPNOTSUPP;
}

static int check_length(uint32_t inlen, size_t least, struct refusal *refusal)
{
	if (inlen >= least)
		return 0;
	return refuse(refusal, -EINVAL, "inlen is %u, and must be at least %zu", inlen, least);
}

/* The caller's headers may be newer than ours, so long as it uses nothing that is new. */
static int check_input(const void *input, uint32_t inlen, size_t known, struct refusal *refusal)
{
	int error = check_length(inlen, known, refusal);
	uint64_t comp_mask;

	if (error)
		return error;
	memcpy(&comp_mask, input, sizeof(comp_mask));
	if (comp_mask)
		return refuse(refusal, -EINVAL, "comp_mask bits %#" PRIx64 " are unknown",
			      comp_mask);
	for (size_t offset = known; offset < inlen; offset++)
		if (((const char *)input)[offset])
			return refuse(refusal, -EINVAL,
				      "byte %zu of the attributes is unknown, and must be 0",
				      offset);
	return 0;
}

static int check_srd(const struct ibv_qp_init_attr_ex *attr, const struct efadv_qp_init_attr *efa,
		     uint32_t inlen, struct refusal *refusal)
{
	int error =
		check_input(efa, inlen, END_OF(struct efadv_qp_init_attr, driver_qp_type), refusal);

	if (error)
		return error;
	if (attr->qp_type != IBV_QPT_DRIVER)
		return refuse(refusal, -EINVAL, "qp_type must be IBV_QPT_DRIVER");
	if (efa->driver_qp_type != EFADV_QP_DRIVER_TYPE_SRD)
		return refuse(refusal, -EOPNOTSUPP, "driver_qp_type %u is not SRD, the only one",
			      efa->driver_qp_type);
	if (attr->srq)
		return refuse(refusal, -EOPNOTSUPP, "SRD QPs do not take an SRQ");
	return 0;
}

struct ibv_qp *efadv_create_qp_ex(struct ibv_context *ibvctx, struct ibv_qp_init_attr_ex *attr_ex,
				  struct efadv_qp_init_attr *efa_attr, uint32_t inlen)
{
	struct refusal refusal = { "" };
	int error = check_device(ibvctx);

	if (!error)
		error = check_srd(attr_ex, efa_attr, inlen, &refusal);
	return error ? fail_null(__func__, error, &refusal) : verbs_qp_create(ibvctx, attr_ex);
}

struct ibv_qp *efadv_create_driver_qp(struct ibv_pd *ibvpd, struct ibv_qp_init_attr *attr,
				      uint32_t driver_qp_type)
{
	struct ibv_qp_init_attr_ex extended = qp_init_attr_extend(ibvpd, attr);
	struct efadv_qp_init_attr efa = { .driver_qp_type = driver_qp_type };
	struct ibv_qp *qp = efadv_create_qp_ex(ibvpd->context, &extended, &efa, sizeof(efa));

	attr->cap = extended.cap;
	return qp;
}

/* What an efa device's completions say of their senders. */
#include <infiniband/efadv.h>
#include <inttypes.h>

#include "client/engine/srd.h"
#include "client/verbs/efa.h"
#include "client/verbs/memory.h"

enum {
	WITH_SGID = 1 << 0,
	WITH_IS_UNSOLICITED = 1 << 1,
};

struct cq_options {
	uint64_t comp_mask;
	uint64_t wc_flags;
};

static bool has_sender(const struct ibv_wc *completion)
{
	return completion->opcode & IBV_WC_RECV && completion->status == IBV_WC_SUCCESS;
}

void efa_describe_completion(const struct cq_entry *entry, struct ibv_wc *completion)
{
	const struct qp *qp = entry->qp;
	const union ibv_gid source = srd_entry_source(entry);

	completion->wc_flags &= ~SRD_WC_UNSOLICITED;
	if (has_sender(completion))
		completion->slid = efa_ah_number(context_of_engine(qp->engine), qp->pdn, &source);
}

static struct verbs_cq *cq_of_methods(struct efadv_cq *methods)
{
	return container_of((void *)methods, struct verbs_cq, efa);
}

/* Like the hardware, only for a sender that slid does not name. */
static int read_sgid(struct efadv_cq *methods, union ibv_gid *sgid)
{
	const struct verbs_cq *self = cq_of_methods(methods);

	if (!has_sender(&self->current) || self->current.slid != EFA_AHN_UNKNOWN)
		return -ENOENT;
	*sgid = self->source;
	return 0;
}

static bool is_unsolicited(struct efadv_cq *methods)
{
	return cq_of_methods(methods)->unsolicited;
}

void efa_describe_current(struct verbs_cq *self, const struct cq_entry *entry)
{
	efa_describe_completion(entry, &self->current);
	self->source = srd_entry_source(entry);
	self->unsolicited = entry->flags & SRD_WC_UNSOLICITED;
}

struct ibv_cq_ex *efadv_create_cq(struct ibv_context *ibvctx, struct ibv_cq_init_attr_ex *attr_ex,
				  struct efadv_cq_init_attr *efa_attr, uint32_t inlen)
{
	const uint64_t known = WITH_SGID | WITH_IS_UNSOLICITED;
	struct cq_options options = { 0 };
	const struct efa_input input = { efa_attr, inlen, sizeof(options), sizeof(options) };
	struct refusal refusal = { "" };
	int error = efa_take_input(ibvctx, input, &options, &refusal);

	if (!error && options.wc_flags & ~known)
		error = refuse(&refusal, -EOPNOTSUPP, "completions lack the EFA fields %#" PRIx64,
			       options.wc_flags & ~known);
	return error ? fail_null(__func__, error, &refusal) : verbs_create_cq_ex(ibvctx, attr_ex);
}

void efa_cq_init(struct verbs_cq *self)
{
	self->cq.has_sources = true;
	self->efa.read_sgid = read_sgid;
	self->efa.is_unsolicited = is_unsolicited;
}

struct efadv_cq *efadv_cq_from_ibv_cq_ex(struct ibv_cq_ex *ibvcqx)
{
	if (context_is_efa(ibvcqx->context))
		return (struct efadv_cq *)&container_of(ibvcqx, struct verbs_cq, cq.extended)->efa;
	errno = EOPNOTSUPP;
	return NULL;
}

/*
 * The calls of libefa that hand a program the hardware's own rings and counters, or hints for it.
 * Programs make them to find out whether they may, so they say nothing.
 */
#include "client/verbs/abi/unsupported.h"

struct ibv_comp_cntr *efadv_create_comp_cntr(struct ibv_context *ibvctx,
					     struct ibv_comp_cntr_init_attr *attr,
					     struct efadv_comp_cntr_init_attr *efa_attr,
					     uint32_t inlen)
{
	unsupported_quietly();
	return NULL;
}

struct efadv_qp *efadv_qp_from_ibv_qp_ex(struct ibv_qp_ex *ibvqpx)
{
	unsupported_quietly();
	return NULL;
}

int efadv_query_cq(struct ibv_cq *ibvcq, struct efadv_cq_attr *attr, uint32_t inlen)
{
	return unsupported_quietly();
}

int efadv_query_qp_wqs(struct ibv_qp *ibvqp, struct efadv_wq_attr *sq_attr,
		       struct efadv_wq_attr *rq_attr, uint32_t inlen)
{
	return unsupported_quietly();
}

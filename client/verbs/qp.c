/* Creating and destroying QPs. */
#include <stdlib.h>

#include "client/engine/multicast.h"
#include "client/verbs/verbs.h"

static int check_creation(struct ibv_context *context, const struct ibv_qp_init_attr_ex *attr,
			  struct refusal *refusal)
{
	const uint32_t known = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS |
			       IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	int error;

	if (attr->comp_mask & ~known)
		return refuse(refusal, -EOPNOTSUPP, "comp_mask bits %#x are not supported",
			      attr->comp_mask & ~known);
	if (attr->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS && attr->create_flags)
		return refuse(refusal, -EOPNOTSUPP, "create_flags %#x are not supported",
			      attr->create_flags);
	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD) || !attr->pd || !attr->send_cq ||
	    !attr->recv_cq)
		return refuse(refusal, -EINVAL, "a QP needs a PD, a send CQ and a receive CQ");
	/* Programs find this limit by trying, so going past it is no news. */
	if (attr->cap.max_inline_data > DEVICE_INLINE_MAX)
		return -EINVAL;
	error = check_same_context(context, attr->pd->context, "PD", refusal);
	if (!error)
		error = check_same_context(context, attr->send_cq->context, "send CQ", refusal);
	if (!error)
		error = check_same_context(context, attr->recv_cq->context, "receive CQ", refusal);
	if (!error && attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
		error = check_send_operations(attr->qp_type, attr->send_ops_flags, refusal);
	return error;
}

static void put_creation(struct record *request, const struct ibv_qp_init_attr_ex *attr)
{
	record_put_number(request, USNIC_ATTR_QP_TYPE, attr->qp_type);
	record_put_number(request, USNIC_ATTR_PDN, attr->pd->handle);
	record_put_number(request, USNIC_ATTR_SEND_CQN, attr->send_cq->handle);
	record_put_number(request, USNIC_ATTR_RECV_CQN, attr->recv_cq->handle);
	record_put_number(request, USNIC_ATTR_MAX_SEND_WR, attr->cap.max_send_wr);
	record_put_number(request, USNIC_ATTR_MAX_RECV_WR, attr->cap.max_recv_wr);
	record_put_number(request, USNIC_ATTR_MAX_SEND_SGE, attr->cap.max_send_sge);
	record_put_number(request, USNIC_ATTR_MAX_RECV_SGE, attr->cap.max_recv_sge);
	record_put_number(request, USNIC_ATTR_MAX_INLINE_DATA, attr->cap.max_inline_data);
}

static int attach_granted(struct context *context, struct qp *qp, struct refusal *refusal)
{
	void *memory;
	int error;

	qp->verbs.qp_num = context_reply(context, USNIC_ATTR_LQPN);
	qp->verbs.handle = qp->verbs.qp_num;
	qp->generation = context_reply(context, USNIC_ATTR_QP_GENERATION);
	qp->attr.cap = (struct ibv_qp_cap){
		.max_send_wr = context_reply(context, USNIC_ATTR_MAX_SEND_WR),
		.max_recv_wr = context_reply(context, USNIC_ATTR_MAX_RECV_WR),
		.max_send_sge = context_reply(context, USNIC_ATTR_MAX_SEND_SGE),
		.max_recv_sge = context_reply(context, USNIC_ATTR_MAX_RECV_SGE),
		.max_inline_data = context_reply(context, USNIC_ATTR_MAX_INLINE_DATA),
	};
	qp->layout = qp_layout_of(&qp->attr.cap);
	error = context_map_reply(context, ring_end(&qp->layout.rq), &memory, refusal);
	if (!error) {
		qp->header = memory;
		engine_enter(qp->engine);
		error = qp_attach(qp) ? NO_MEMORY(refusal) : 0;
		engine_leave(qp->engine);
	}
	if (error)
		(void)context_delete(context, USNIC_CMD_QP_DEL, USNIC_ATTR_LQPN, qp->verbs.handle,
				     NULL);
	return error;
}

static struct verbs_qp *allocate(struct context *context, const struct ibv_qp_init_attr_ex *attr)
{
	struct verbs_qp *whole = calloc(1, sizeof(*whole));
	struct qp *qp;

	if (!whole)
		return NULL;
	qp = &whole->qp;
	qp->verbs = (struct ibv_qp){
		.context = &context->verbs.context,
		.qp_context = attr->qp_context,
		.pd = attr->pd,
		.send_cq = attr->send_cq,
		.recv_cq = attr->recv_cq,
		.state = IBV_QPS_RESET,
		.qp_type = attr->qp_type,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.cond = PTHREAD_COND_INITIALIZER,
	};
	qp->engine = &context->engine;
	qp->send_cq = cq_of(attr->send_cq);
	qp->recv_cq = cq_of(attr->recv_cq);
	qp->pdn = attr->pd->handle;
	qp->signal_all = attr->sq_sig_all;
	pthread_mutex_init(&whole->batch_mutex, NULL);
	whole->extended = attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	if (whole->extended)
		install_send_methods(&qp->extended);
	return whole;
}

struct ibv_qp *verbs_create_qp_ex(struct ibv_context *verbs, struct ibv_qp_init_attr_ex *attr)
{
	struct context *context = context_of(verbs);
	struct refusal refusal = { "" };
	int error = check_creation(verbs, attr, &refusal);
	struct verbs_qp *whole;

	if (error)
		return fail_null("ibv_create_qp", error, &refusal);
	whole = allocate(context, attr);
	if (!whole)
		return fail_null("ibv_create_qp", NO_MEMORY(&refusal), &refusal);
	put_creation(context_begin(context), attr);
	error = context_call(context, USNIC_CMD_QP_NEW, &refusal);
	if (!error)
		error = attach_granted(context, &whole->qp, &refusal);
	if (!error) {
		whole->qp.send_cq->users++;
		whole->qp.recv_cq->users++;
	}
	context_end(context);
	if (error) {
		free(whole);
		return fail_null("ibv_create_qp", error, &refusal);
	}
	attr->cap = whole->qp.attr.cap;
	return &whole->qp.verbs;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	struct ibv_qp_init_attr_ex attr = {
		.qp_context = qp_init_attr->qp_context,
		.send_cq = qp_init_attr->send_cq,
		.recv_cq = qp_init_attr->recv_cq,
		.srq = qp_init_attr->srq,
		.cap = qp_init_attr->cap,
		.qp_type = qp_init_attr->qp_type,
		.sq_sig_all = qp_init_attr->sq_sig_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = pd,
	};
	struct ibv_qp *qp = verbs_create_qp_ex(pd->context, &attr);

	qp_init_attr->cap = attr.cap;
	return qp;
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	return verbs_qp_of(qp)->extended ? &qp_of(qp)->extended : NULL;
}

/*
 * The daemon takes the memory back as it answers, yet a refusal must leave the QP as it was. So
 * the engine lets go first, and everything that could be refused is checked here.
 */
int ibv_destroy_qp(struct ibv_qp *verbs)
{
	struct context *context = context_of(verbs->context);
	struct refusal refusal = { "" };
	struct qp *qp = qp_of(verbs);

	if (verbs->handle != verbs->qp_num)
		return fail_errno(
			__func__,
			refuse(&refusal, -ENOENT, "there is no QP with handle %u", verbs->handle),
			&refusal);
	context_begin(context);
	if (!context->inherited && multicast_is_attached(qp)) {
		context_end(context);
		return fail_errno(__func__, refuse(&refusal, -EBUSY, "QP %u is still attached to a multicast group", verbs->qp_num), &refusal);
	}
	engine_enter(qp->engine);
	qp_detach(qp);
	engine_leave(qp->engine);
	if (context_delete(context, USNIC_CMD_QP_DEL, USNIC_ATTR_LQPN, verbs->handle, &refusal))
		report(__func__, refusal.text);
	qp->send_cq->users--;
	qp->recv_cq->users--;
	context_end(context);

	events_retire(context, &context->engine.events, qp, qp_async_tally(qp));
	free(verbs_qp_of(verbs));
	return 0;
}

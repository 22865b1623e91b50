/* Completion queues and their channels. */
#include <stdlib.h>

#include "client/verbs/verbs.h"

struct channel {
	struct ibv_comp_channel verbs;
	struct event_queue queue;
};

static struct channel *channel_of(struct ibv_comp_channel *verbs)
{
	return container_of(verbs, struct channel, verbs);
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct channel *channel = calloc(1, sizeof(*channel));
	struct refusal refusal;
	int error;

	if (!channel)
		return fail_null(__func__, NO_MEMORY(&refusal), &refusal);
	error = event_queue_init(&channel->queue);
	if (error) {
		free(channel);
		return fail_null(
			__func__,
			refuse(&refusal, error, "cannot make its descriptor: %s", strerror(-error)),
			&refusal);
	}
	channel->verbs.context = context;
	channel->verbs.fd = channel->queue.fd;
	return &channel->verbs;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	struct context *context = context_of(channel->context);
	struct refusal refusal;
	int users;

	context_begin(context);
	users = channel->refcnt;
	context_end(context);
	if (users)
		return fail_errno(__func__,
				  refuse(&refusal, -EBUSY, "%d CQs still use the channel", users),
				  &refusal);
	event_queue_done(&channel_of(channel)->queue);
	free(channel_of(channel));
	return 0;
}

static int create(struct context *context, struct cq *cq, int size, struct refusal *refusal)
{
	void *memory = NULL;
	int error;

	record_put_number(context_begin(context), USNIC_ATTR_CQE, (uint32_t)size);
	error = context_call(context, USNIC_CMD_CQ_NEW, refusal);
	if (!error) {
		cq->verbs.handle = context_reply(context, USNIC_ATTR_CQN);
		cq->ring = cq_layout_of(context_reply(context, USNIC_ATTR_CQE));
		error = context_map_reply(context, ring_end(&cq->ring), &memory, refusal);
		if (error)
			(void)context_delete(context, USNIC_CMD_CQ_DEL, USNIC_ATTR_CQN,
					     cq->verbs.handle, NULL);
	}
	if (!error && cq->verbs.channel)
		cq->verbs.channel->refcnt++;
	context_end(context);
	cq->header = memory;
	return error;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
			     struct ibv_comp_channel *channel, int comp_vector)
{
	struct refusal refusal = { "" };
	struct cq *cq;
	int error =
		channel ? check_same_context(context, channel->context, "channel", &refusal) : 0;

	if (comp_vector < 0 || comp_vector >= COMPLETION_VECTORS)
		error = refuse(&refusal, -EINVAL, "comp_vector %d is not from 0 to %d", comp_vector,
			       COMPLETION_VECTORS - 1);
	if (error)
		return fail_null(__func__, error, &refusal);
	cq = calloc(1, sizeof(*cq));
	if (!cq)
		return fail_null(__func__, NO_MEMORY(&refusal), &refusal);
	cq->verbs = (struct ibv_cq){
		.context = context,
		.channel = channel,
		.cq_context = cq_context,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.cond = PTHREAD_COND_INITIALIZER,
	};
	cq->engine = &context_of(context)->engine;
	cq->channel = channel ? &channel_of(channel)->queue : NULL;
	error = create(context_of(context), cq, cqe, &refusal);
	if (error) {
		free(cq);
		return fail_null(__func__, error, &refusal);
	}
	cq->verbs.cqe = (int)cq->ring.size;
	return &cq->verbs;
}

static struct event_tally completion_tally(struct cq *cq)
{
	return (struct event_tally){ &cq->verbs.mutex, &cq->verbs.cond, &cq->completion_events,
				     &cq->verbs.comp_events_completed };
}

static int delete (struct context *context, struct cq *cq, struct refusal *refusal)
{
	int error;

	/* The daemon would say the same, if it is there to ask. */
	if (cq->users)
		return refuse(refusal, -EBUSY, "CQ %u is still used by a QP", cq->verbs.handle);
	error = context_delete(context, USNIC_CMD_CQ_DEL, USNIC_ATTR_CQN, cq->verbs.handle,
			       refusal);
	if (error)
		return error;
	engine_enter(cq->engine);
	cq->engine->armed_cqs -= cq->armed != CQ_UNARMED;
	engine_leave(cq->engine);
	return 0;
}

int ibv_destroy_cq(struct ibv_cq *verbs)
{
	struct context *context = context_of(verbs->context);
	struct refusal refusal = { "" };
	struct cq *cq = cq_of(verbs);
	int error;

	context_begin(context);
	error = delete (context, cq, &refusal);
	context_end(context);
	if (error)
		return fail_errno(__func__, error, &refusal);

	events_retire(context, &context->engine.events, cq, cq_async_tally(cq));
	if (cq->channel) {
		events_retire(context, cq->channel, cq, completion_tally(cq));
		context_begin(context);
		verbs->channel->refcnt--;
		context_end(context);
	}
	free(cq);
	return 0;
}

static void describe(const struct cq_entry *entry, struct ibv_wc *completion)
{
	*completion = (struct ibv_wc){
		.wr_id = entry->wr_id,
		.status = entry->status,
		.opcode = entry->opcode,
		.byte_len = entry->byte_len,
		.imm_data = entry->immediate,
		.qp_num = entry->qpn,
		.src_qp = entry->source_qpn,
		.wc_flags = entry->flags,
	};
}

int verbs_poll_cq(struct ibv_cq *verbs, int count, struct ibv_wc *completions)
{
	struct cq *cq = cq_of(verbs);
	struct engine *engine = cq->engine;
	const struct cq_entry *entry;
	int taken = 0;
	bool yield;

	if (unlikely(engine->broken))
		return -(errno = -engine->broken);
	engine_enter(engine);
	yield = engine_poll(engine, cq_pending(cq) < (uint32_t)count);
	while (taken < count && (entry = cq_take(cq)))
		describe(entry, &completions[taken++]);
	engine_leave(engine);
	if (unlikely(yield) && !taken)
		sched_yield();
	return taken;
}

int verbs_req_notify_cq(struct ibv_cq *verbs, int solicited_only)
{
	enum cq_arm_state wanted = solicited_only ? CQ_ARMED_SOLICITED : CQ_ARMED_ALL;
	struct cq *cq = cq_of(verbs);

	if (unlikely(cq->engine->broken))
		return errno = -cq->engine->broken;
	engine_enter(cq->engine);
	cq_set_armed(cq, MAX(wanted, cq->armed));
	engine_expect_sleep(cq->engine);
	engine_leave(cq->engine);
	return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	struct context *context = context_of(channel->context);
	struct queued_event event;
	int error =
		context->inherited ? -EBADF : event_queue_pop(&channel_of(channel)->queue, &event);

	if (error) {
		errno = -error;
		return -1;
	}
	*cq = &((struct cq *)event.object)->verbs;
	*cq_context = (*cq)->cq_context;
	return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int nevents)
{
	events_acknowledge(completion_tally(cq_of(cq)), nevents);
}

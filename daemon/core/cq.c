#include "daemon/core/cq.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/core/context.h"
#include "daemon/core/event.h"

int cq_create(struct context *context, uint32_t size, struct cq **ret_cq, struct refusal *refusal)
{
	struct ring_layout layout;
	struct cq *cq;
	int error;

	if (size < 1 || size > DEVICE_CQE_MAX)
		return refuse(refusal, -EINVAL, "a CQ holds 1 to %d entries, not %u",
			      DEVICE_CQE_MAX, size);
	cq = malloc(sizeof(*cq));
	if (!cq)
		return refuse(refusal, -ENOMEM, "there is no memory for a CQ");
	layout = cq_layout_of(size);
	*cq = (struct cq){ .tracked = context_member(context, SCHEMA_CQ), .size = layout.size };
	error = restrack_add(&cq->tracked, refusal);
	if (!error)
		error = region_take(&context->memory, ring_end(&layout), &cq->region, refusal);
	if (error) {
		cq_destroy(cq);
		return error;
	}
	restrack_save(&cq->tracked,
		      &(struct ledger_entry){ .cq = { cq->region->offset, cq->size } });
	event_created(&cq->tracked);
	*ret_cq = cq;
	return 0;
}

void cq_destroy(struct cq *cq)
{
	if (!cq)
		return;
	event_removed(&cq->tracked);
	restrack_remove(&cq->tracked);
	region_return(&cq->tracked.context->memory, cq->region);
	free(cq);
}

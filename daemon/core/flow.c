#include "daemon/core/flow.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/core/context.h"
#include "daemon/core/core.h"
#include "daemon/core/device.h"
#include "daemon/core/qp.h"

int flow_add(struct qp *qp, enum usnic_transport transport, uint32_t number,
	     struct refusal *refusal)
{
	struct core *core = qp->tracked.device->core;
	struct flow *flow;
	int error;

	if (flow_find(core, number))
		return refuse(refusal, -EINVAL, "another flow already matches number %u", number);
	flow = malloc(sizeof(*flow));
	if (!flow || idmap_add(&core->flows, number, flow)) {
		free(flow);
		return refuse(refusal, -ENOMEM, "there is no memory for a flow");
	}
	*flow = (struct flow){
		.tracked = context_member(qp->tracked.context, SCHEMA_FLOW),
		.qp = qp,
		.transport = transport,
		.number = number,
	};
	error = restrack_add(&flow->tracked, refusal);
	if (error) {
		idmap_remove(&core->flows, number);
		free(flow);
		return error;
	}
	STAILQ_INSERT_TAIL(&qp->flows, flow, in_qp);
	return 0;
}

void flows_release(struct qp *qp)
{
	struct flow *flow;

	while ((flow = STAILQ_FIRST(&qp->flows))) {
		STAILQ_REMOVE_HEAD(&qp->flows, in_qp);
		restrack_remove(&flow->tracked);
		idmap_remove(&qp->tracked.device->core->flows, flow->number);
		free(flow);
	}
}

struct flow *flow_find(const struct core *core, uint32_t number)
{
	return idmap_get(&core->flows, number);
}

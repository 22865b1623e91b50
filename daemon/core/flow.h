/* The flow table. A flow steers the packets that carry one number to a QP group. */
#ifndef DAEMON_CORE_FLOW_H
#define DAEMON_CORE_FLOW_H

#include "daemon/core/restrack.h"

struct qp;

struct flow_traffic {
	uint64_t packets;
	/* Of whole frames. */
	uint64_t bytes;
};

struct flow {
	/* Its id is the filter id. */
	struct tracked tracked;
	struct qp *qp;
	enum usnic_transport transport;
	uint32_t number;
	/* What the relay has passed on. The BPF program counts its share in its map. */
	struct flow_traffic relayed;
	STAILQ_ENTRY(flow) in_qp;
};

/* Appends a flow to the group's. -EINVAL if another flow matches the number. */
int flow_add(struct qp *qp, enum usnic_transport transport, uint32_t number,
	     struct refusal *refusal);
/* Releases all the flows of a group. It keeps its QPN. */
void flows_release(struct qp *qp);

/* NULL if none matches. */
struct flow *flow_find(const struct core *core, uint32_t number);

#endif

/* Connection ids and their events as records. Each function appends its fields. */
#ifndef DAEMON_CM_DESCRIBE_H
#define DAEMON_CM_DESCRIBE_H

#include "daemon/cm/id.h"

/* The dump handler. Details are for the owner and root. */
void cm_describe_tracked(const struct tracked *object, bool details, struct record *record);

/* The id's addresses and, if it has one, its device. */
void cm_describe_place(const struct cm_id *id, struct record *record);
void cm_describe_event(const struct cm_event *event, struct record *record);
/* The request that moves the id's QP to a state. */
int cm_describe_qp_move(const struct cm_id *id, uint32_t state, struct record *record,
			struct refusal *refusal);

#endif

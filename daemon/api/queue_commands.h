/* The commands that make and change the queues of verbs, and what they stand on. */
#ifndef DAEMON_API_QUEUE_COMMANDS_H
#define DAEMON_API_QUEUE_COMMANDS_H

#include "daemon/api/commands.h"

int command_new_cq(struct call *call, enum schema_object_type type);
int command_set_cq(struct call *call, enum schema_object_type type);
int command_new_xrcd(struct call *call, enum schema_object_type type);
int command_new_srq(struct call *call, enum schema_object_type type);
int command_set_srq(struct call *call, enum schema_object_type type);
int command_new_qp(struct call *call, enum schema_object_type type);
int command_set_qp(struct call *call, enum schema_object_type type);
int command_sync_qp(struct call *call, enum schema_object_type type);
int command_report_silence(struct call *call, enum schema_object_type type);
int command_change_membership(struct call *call, enum schema_object_type type);
int command_new_ah(struct call *call, enum schema_object_type type);

#endif

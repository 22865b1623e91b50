/* The commands that make and change PDs, memory regions and windows. */
#ifndef DAEMON_API_MEMORY_COMMANDS_H
#define DAEMON_API_MEMORY_COMMANDS_H

#include "daemon/api/commands.h"

int command_new_pd(struct call *call, enum schema_object_type type);
int command_new_mr(struct call *call, enum schema_object_type type);
int command_set_mr(struct call *call, enum schema_object_type type);
int command_new_mw(struct call *call, enum schema_object_type type);

#endif

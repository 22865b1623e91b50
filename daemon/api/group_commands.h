/* The commands that make and move usNIC groups. */
#ifndef DAEMON_API_GROUP_COMMANDS_H
#define DAEMON_API_GROUP_COMMANDS_H

#include "daemon/api/commands.h"

int command_new_group(struct call *call, enum schema_object_type type);
int command_set_group(struct call *call, enum schema_object_type type);

#endif

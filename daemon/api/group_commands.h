/* The commands that make and move usNIC groups. */
#ifndef DAEMON_API_GROUP_COMMANDS_H
#define DAEMON_API_GROUP_COMMANDS_H

#include "daemon/api/commands.h"

int group_command_new(struct call *call, enum schema_object_type type);
int group_command_set(struct call *call, enum schema_object_type type);

#endif

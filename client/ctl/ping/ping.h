/* The ping command. docs/usnicctl.md describes it. */
#ifndef CLIENT_CTL_PING_PING_H
#define CLIENT_CTL_PING_PING_H

#include "client/ctl/command.h"

#define PING_USAGE                                                                                 \
	"[--listen] ADDR:PORT [count N] [size BYTES] [interval SECONDS] [timeout SECONDS] [dev DEV] [from ADDR]"

int ping_execute(struct invocation *invocation);

#endif
